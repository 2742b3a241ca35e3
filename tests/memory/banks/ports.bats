#!/usr/bin/env bats
# The `ports` file, and placement by port and argument.

load helpers

setup() {
	common_setup
	mount_v80
}

@test "config.cfg connects ports to banks" {
	refused ENOENT "nothing has been written to ports" port=increment_0.m_axi_gmem0
	load_ports "$SAMPLES/config.cfg"
	diff ports - <<-END
		increment_0.m_axi_gmem0 bank=hbm1
		increment_0.m_axi_gmem1 bank=ddr
		increment_1.m_axi_gmem0 bank=vnoc
		sum.m_axi_gmem0 bank=hbm63
		sum.m_axi_host bank=none
		sum.m_axi_virt bank=none
	END
	ctl alloc buffers/a size=4K port=increment_0.m_axi_gmem0
	assert_address buffers/a $((HBM + CHANNEL))
	placed ddr port=increment_0.m_axi_gmem1
	placed vnoc port=increment_1.m_axi_gmem0
	placed vnoc port=increment_1.unconnected
	refused EOPNOTSUPP "VIRT or HOST" port=sum.m_axi_host
	refused EOPNOTSUPP "VIRT or HOST" port=sum.m_axi_virt
	refused ENOENT "no instance named 'increment_2'" port=increment_2.m_axi_gmem0
	refused ENOENT "only system_map.xml" arg=increment_0.in
	refused EINVAL INSTANCE.NAME port=increment_0
}

@test "system_map.xml also names each argument's port, and replaces what was there" {
	load_ports "$SAMPLES/config.cfg"
	ctl alloc buffers/before size=4K port=increment_0.m_axi_gmem0
	cp "$SAMPLES/system_map.xml" ports
	diff ports - <<-END
		increment_0.m_axi_gmem0 bank=hbm5 args=in,bias
		increment_0.m_axi_gmem1 bank=ddr args=out
		increment_0.m_axi_gmem2 bank=vnoc args=spill
		sum.m_axi_host bank=none
	END
	assert_attr bank buffers/before = hbm1
	placed hbm5 arg=increment_0.in
	placed ddr arg=increment_0.out
	placed vnoc arg=increment_0.spill
	refused EINVAL "not a buffer" arg=increment_0.size
	refused ENOENT "no argument" arg=increment_0.missing
	refused ENOENT "no port" port=increment_0.missing
	refused ENOENT "no instance" port=increment_1.m_axi_gmem0
}

@test "a bank that contradicts the port is refused, and MEM takes any HBM" {
	load_ports "$SAMPLES/system_map.xml"
	refused EINVAL "connected to hbm5, not to hbm3" bank=hbm3 port=increment_0.m_axi_gmem0
	refused EINVAL "connected to hbm5, not to vnoc" bank=vnoc arg=increment_0.in
	refused EINVAL "connected to vnoc, not to ddr" bank=ddr arg=increment_0.spill
	refused EINVAL "connected to ddr, not to hbm5" port=increment_0.m_axi_gmem0 arg=increment_0.out
	placed hbm5 bank=hbm5 arg=increment_0.in
	placed hbm63 bank=hbm63 arg=increment_0.spill
	set_bank ddr buffers
	placed hbm5 arg=increment_0.in
}

@test "config.cfg may have any case, comments, spaces and order, and names in three styles" {
	load_ports <<-'END'
		; a comment
		[other]
		sp=nobody.p:NOWHERE
		[ Connectivity ]  # another
		SP = a.p : hbm2 ; why
		sp=b.p:Ddr3#why
		sp=c.p:mem
		sp=d.p:HBM4
		sp=d.p:HBM4
		sp=k_4.p:HBM5
		NK = k : 5 : a.b, c d
	END
	assert "$(xargs <ports)" = "a.p bank=hbm2 b.p bank=ddr c.p bank=vnoc d.p bank=hbm4 k_4.p bank=hbm5"
}

@test "both files give the same ports however they were saved" {
	local sample form clean
	for sample in config.cfg system_map.xml; do
		load_ports "$SAMPLES/$sample"
		clean=$(<ports)
		for form in "${FORMS[@]}"; do
			load_ports <<<'[connectivity]'
			saved_as "$form" <"$SAMPLES/$sample" | load_ports
			assert "$(<ports)" = "$clean" || fail "$sample as $form"
		done
	done
	sed 's/<Platform>/<!-- caf\xe9 -->&/; s/HBM/hbm/; s/>sum</>\n sum\n</' "$SAMPLES/$sample" | load_ports
	assert "$(<ports)" = "$clean"
}

@test "a bad config.cfg names its line, and leaves the old ports" {
	each_is_refused <<-'END'
		3|no bank 'HBM64'|[connectivity]\nnk=k:1\nsp=k_0.p:HBM64\n
		3|needs a channel|[connectivity]\r\nnk=k:1\r\nsp=k_0.p:HBM\r\n
		3|no bank 'PLRAM0'|[connectivity]\nnk=k:1\nsp=k_0.p:PLRAM0\n
		4|no instance named 'k_1'|[connectivity]\nnk=k:1\n\nsp=k_1.p:HBM0\n
		3|already an instance named k_0|[connectivity]\nnk=k:1\nnk=j:1:k_0\n
		3|INSTANCE.PORT:TARGET|[connectivity]\nnk=k:1\nsp=k_0.p\n
		3|INSTANCE.PORT:TARGET|[connectivity]\nnk=k:1\nsp=k_0:HBM0\n
		3|KEY=VALUE|[connectivity]\nnk=k:1\nsp k_0.p:HBM0\n
		3|not the name of a port|[connectivity]\nnk=k:1\nsp=k_0.\033[2J:HBM0\n
		2|KERNEL:COUNT|[connectivity]\nnk=k\n
		2|KERNEL:COUNT|[connectivity]\nnk=k:0\n
		2|KERNEL:COUNT|[connectivity]\nnk=k:99999999999999999999\n
		2|must end in ]|# links\n[connectivity\n
		1|[connectivity]|nk=k:1\n
		1|neither|hello\n
		2|NUL|[connectivity]\nnk=k\0:1\n
		1|UTF-16|\xff\xfe[\0c
	END
}

@test "a bad system_map.xml names its line, and leaves the old ports" {
	each_is_refused <<-'END'
		3|bad XML|<SystemMap>\n<Kernel><Name>k</Name>\n</SystemMap>\n
		4|bad XML|\n\n<SystemMap>\n<Kernel
		1|not <SystemMap>|<html/>
		3|no <Name>|<SystemMap>\n<Kernel>\n</Kernel></SystemMap>
		2|second <Name>|<SystemMap><Kernel><Name>k</Name>\n<Name>j</Name></Kernel></SystemMap>
		2|already an instance|<SystemMap><Kernel><Name>k</Name></Kernel>\n<Kernel><Name>k</Name></Kernel></SystemMap>
		2|no bank 'HBM99'|<SystemMap><Kernel><Name>k</Name>\n<connection port="p" target="HBM99"/></Kernel></SystemMap>
		2|a port and a target|<SystemMap><Kernel><Name>k</Name>\n<connection port="p"/></Kernel></SystemMap>
		2|needs a name|<SystemMap><Kernel><Name>k</Name><functional_args>\n<arg/></functional_args></Kernel></SystemMap>
		2|already has an argument|<SystemMap><Kernel><Name>k</Name><functional_args><arg name="a"/>\n<arg name="a"/></functional_args></Kernel></SystemMap>
		1|DOCTYPE|<!DOCTYPE SystemMap [<!ENTITY a "b">]><SystemMap/>
	END
}

@test "ports are applied at fsync or close, and closing with nothing written changes nothing" {
	py applied_at_fsync_or_close
}

# each_is_noted <<ROWS: of PORTS|PIECE|FORMAT. The file gives those ports, and one line of `errors`.
each_is_noted() {
	local listed piece format count=0
	while IFS='|' read -r listed piece format; do
		printf '%b' "$format" | load_ports
		assert "$(xargs <ports)" = "$listed" || fail "for: $format"
		assert "$(wc -l <errors)" -eq $((++count)) || fail "for: $format"
		contains "$(last_error)" "ENODATA ports: " "$piece"
	done
}

has_errors() {
	assert "$(wc -l <errors)" -eq "$1"
}

@test "what config.cfg says to no effect is accepted, with a note" {
	each_is_noted <<-'END'
		k_0.a bank=hbm1|'sp=k_0.b:HBM2': it is not under [connectivity]|[connectivity]\nnk=k:1\nsp=k_0.a:HBM1\n[clock]\nsp=k_0.b:HBM2\n
		|'NK=j:1': it is not under [connectivity]; and 2 more|[conectivity]\nNK = j:1\nsp=j_0.a:HBM1\nsp j_0.b:HBM1\n[connectivity]\nnk=k:1\n
		|'connectivity.sp=k_0.a:HBM1'|connectivity.sp=k_0.a:HBM1\n[connectivity]\nnk=k:1\n
		|'--sp=k_0.a:HBM1'|--sp=k_0.a:HBM1\n[connectivity]\nnk=k:1\n
		|'ps=k_0.a:HBM1': [connectivity] has no such key|[connectivity]\nnk=k:1\nps=k_0.a:HBM1\n
		|'sp=\x1b[2J'|[connectivity]\n[other]\nsp=\033[2J\n
		|names no instance|[connectivity]\n# nk=k:1\n
	END
}

@test "what the V80's linker would take otherwise, or takes in silence, gets a note" {
	each_is_noted <<-'END'
		k_0.a bank=hbm1|line 3 is obeyed here, but the V80's linker ignores it|[connectivity]\nnk=k:1\nsp = k_0.a:HBM1\n
		k_0.a bank=hbm1|write 'nk='|[connectivity]\nNK=k:1\n  sp=k_0.a:HBM1\n
		k_0.a bank=hbm1|line 3 is obeyed here, but the V80's linker takes its comment|[connectivity]\nnk=k:1\nsp=k_0.a:HBM1 # in\n
		k_0.a bank=hbm1|hbm1 replaces hbm0|[connectivity]\nnk=k:1\nsp=k_0.a:HBM0\nsp=k_0.a:HBM1\n
		x.a bank=hbm1|'y' and any after it make no instance|[connectivity]\nnk=k:1:x.y\nsp=x.a:HBM1\n
		k_0.a bank=ddr|only DDR0 to DDR3|[connectivity]\nnk=k:1\nsp=k_0.a:DDR4\n
		k_0.ab bank=hbm0 k_0.AB bank=hbm1|one to the linker|[connectivity]\nnk=k:1\nsp=k_0.ab:HBM0\nsp=k_0.AB:HBM1\n
	END
	placed hbm0 port=k_0.ab
	placed hbm1 port=k_0.AB
	refused EINVAL "differs only in case" port=k_0.Ab
}

@test "a port's name may be in any case, and a target's number in any form, as for the linker" {
	each_gives <<-'END'
		k.a bank=vnoc k.b bank=vnoc|<SystemMap><Kernel><Name>k</Name><connection port="a" target="MEM0"/><connection port="b" target="MEM7"/></Kernel></SystemMap>
		k_0.a bank=hbm1 k_0.b bank=hbm1 k_0.c bank=vnoc k_0.d bank=none|[connectivity]\nnk=k:1\nsp=k_0.a:HBM 1\nsp=k_0.b:hbm01\nsp=k_0.c:MEM 2\nsp=k_0.d:VIRT 1\n
		k_0.M_AXI_GMEM0 bank=hbm5|[connectivity]\nnk=k:1\nsp=k_0.M_AXI_GMEM0:HBM5\n
	END
	assert -z "$(<errors)"
	placed hbm5 port=k_0.m_axi_gmem0
	refused ENOENT "no instance" port=K_0.m_axi_gmem0
}

@test "what system_map.xml says to no effect is accepted, with a note" {
	each_is_noted <<-'END'
		k.a bank=hbm1|line 3: ignored <connection>|\n<SystemMap><Kernel><Name>k</Name><connection port="a" target="HBM1"/></Kernel>\n<connection port="b" target="HBM2"/></SystemMap>
		|ignored <connection>|<SystemMap><Kernel><Name>k</Name><all><connection port="a" target="HBM1"/></all></Kernel></SystemMap>
		|ignored <conection>|<SystemMap><Kernel><Name>k</Name><conection port="a" target="HBM1"/></Kernel></SystemMap>
		|are read; and 1 more|<SystemMap><Kernel><Name>k</Name><args><arg name="a"/><arg name="b"/></args></Kernel></SystemMap>
		|ignored <arg>|<SystemMap><Kernal><functional_args><arg name="a"/></functional_args></Kernal></SystemMap>
		|names no instance|<SystemMap><Kernels><Kernel><Name>k</Name></Kernel></Kernels></SystemMap>
	END
}

@test "an empty file leaves the ports, and a note" {
	local before
	load_ports "$SAMPLES/config.cfg"
	before=$(<ports)
	: >"$T/empty"
	cp "$T/empty" ports
	eventually has_errors 1
	contains "$(last_error)" "ENODATA ports: nothing was written"
	load_ports "$T/empty"
	eventually has_errors 2
	cat "$T/empty" >>ports
	eventually has_errors 3
	assert "$(<ports)" = "$before"
}

@test "the linker's own files, reading, and a refused file leave no note" {
	load_ports "$SAMPLES/config.cfg"
	cp "$SAMPLES/system_map.xml" ports
	load_ports <<<$'platform=v80\n[connectivity]\nnk=k:2\nSLR=k_0:SLR0\nsc=k_0.o:k_1.i\n[a]\nspeed=1'
	cat <>ports
	: >ctl
	fails_with EINVAL load_ports <<<$'[other]\nsp=k_0.a:HBM1\n[connectivity]\nnk=k'
	# The last line is the control: it comes by the same late way as a false one would.
	: >ports
	eventually grep -q 'nothing was written' errors
	assert "$(cut -d ' ' -f 2 errors | xargs)" = 'EINVAL ENODATA'
}

@test "a file past the limits is refused whole" {
	load_ports "$SAMPLES/system_map.xml"
	{ cat "$SAMPLES/config.cfg" && head -c 4M /dev/zero | tr '\0' '\n'; } >"$T/large"
	fails_with E2BIG load_ports "$T/large"
	{ echo '[connectivity]' && printf 'nk=k%d:4096\n' {1..17}; } >"$T/many"
	fails_with E2BIG load_ports "$T/many"
	contains "$(last_error)" "line 18" 65536
	placed hbm5 arg=increment_0.in
}
