<?xml version="1.0" encoding="UTF-8"?>
<SystemMap>
  <Platform>Hardware</Platform>
  <Kernel>
    <Name>increment_0</Name>
    <BaseAddress>0x20200000000</BaseAddress>
    <functional_args>
      <arg idx="0" name="size" type="scalar" offset="0x10"/>
      <arg idx="1" name="in" type="buffer" offset="0x18" port="m_axi_gmem0"/>
      <arg idx="2" name="bias" type="buffer" offset="0x24" port="m_axi_gmem0"/>
      <arg idx="3" name="out" type="buffer" offset="0x30" port="m_axi_gmem1"/>
      <arg idx="4" name="spill" type="buffer" offset="0x3c" port="m_axi_gmem2"/>
    </functional_args>
    <connection port="m_axi_gmem0" target="HBM5"/>
    <connection port="m_axi_gmem1" target="DDR0"/>
  </Kernel>
  <Kernel>
    <connection port="m_axi_host" target="HOST"/>
    <Name>sum</Name>
  </Kernel>
</SystemMap>
