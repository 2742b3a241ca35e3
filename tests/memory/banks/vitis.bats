#!/usr/bin/env bats
# The configurations of Vitis's linker, the Alveo cards, and the vendors' spellings of banks.

load helpers

@test "a Vitis configuration connects arguments and interfaces to banks" {
	mount_card profile=u280
	load_ports "$SAMPLES/vitis.cfg"
	diff ports - <<-END
		filter_1.samples bank=hbm2
		filter_1.taps bank=plram1
		filter_2.samples bank=hbm[4:7]
		filter_2.taps bank=ddr1
		pack_1.m_axi_out bank=none
	END
	assert -z "$(<errors)"
	placed hbm2 arg=filter_1.samples
	placed plram1 port=filter_1.taps
	placed hbm0 arg=merge_1.anything
	refused EOPNOTSUPP "VIRT or HOST" port=pack_1.m_axi_out
	refused ENOENT "shares an interface" arg=filter_1.other
	refused ENOENT "no instance" port=filter_0.samples
}

@test "it gives the same ports however it was saved" {
	local form clean
	mount_card profile=u280
	load_ports "$SAMPLES/vitis.cfg"
	clean=$(<ports)
	for form in "${FORMS[@]}" spaced-equals commented; do
		load_ports <<<'[connectivity]'
		saved_as "$form" <"$SAMPLES/vitis.cfg" | load_ports
		assert "$(<ports)" = "$clean" || fail "as $form"
	done
	refute grep -v 'names no instance' errors
}

@test "a buffer lies anywhere in a range of channels, and never outside it" {
	local channel=$((256 * M))
	mount_card profile=u280
	load_ports "$SAMPLES/vitis.cfg"
	ctl alloc buffers/a size=4K bank=hbm4
	ctl alloc buffers/wide size=600M arg=filter_2.samples
	assert_attr bank buffers/wide = 'hbm[4:7]'
	assert_address buffers/wide $((4 * channel + 4 * K))
	assert_used hbm5 "$channel"
	refused ENOSPC 'bank hbm[4:7] (1.0 GiB)' size=500M arg=filter_2.samples
	placed hbm7 bank=hbm7 arg=filter_2.samples
	placed 'hbm[6:7]' 'bank=HBM[6:7]' arg=filter_2.samples
	refused EINVAL 'connected to hbm[4:7], not to hbm[7:8]' 'bank=HBM[7:8]' arg=filter_2.samples
	# The range outlives the file that named it.
	load_ports <<<'[connectivity]'
	poke 5 kept buffers/wide
	assert "$(peek 5 4 buffers/wide)" = kept
	rm buffers/wide
	eventually assert_used hbm5 0
}

@test "the file chooses its dialect, unless the device does" {
	mount_v80
	each_gives <<-'END'
		k_1.a bank=hbm3|[connectivity]\nsp=k_1.a:HBM[3]\n
		k_1.a bank=hbm3|[connectivity]\nsp=k_1.a:HBM3\n
		k_2.a bank=vnoc k_1.a bank=ddr|[connectivity]\nsp=k_2.a:HBM[0:63]\nsp=k_1.a:DDR[1]\nnk=k:2\n
		y.a bank=hbm[0:1]|[connectivity]\nnk=k:2:x,y\nsp=y.a:HBM[0:1].7\nnoc.read_bw=y.a:10\n
		k_1.a bank=hbm3|connectivity.sp=k_1.a:HBM[3]\n
		k_0.a bank=hbm3|[connectivity]\nnk=k:1\nsp=k_0.a:HBM3\n# or HBM[3]\n
	END
	assert -z "$(<errors)"
	load_ports <<<$'[connectivity]\nnk=k:4'
	contains "$(last_error)" ENODATA "numbered from 0" linker=vitis
	placed vnoc port=k_0.a
	unmount_fs
	mount_v80 linker=vitis
	load_ports <<<$'[connectivity]\nnk=k:4'
	placed vnoc port=k_4.a
	refused ENOENT "no instance" port=k_0.a
	unmount_fs
	mount_v80 linker=slash
	fails_with EINVAL load_ports <<<$'[connectivity]\nsp=k_1.a:HBM[3]'
}

@test "a file that neither linker reads in one way is refused with the cause" {
	mount_v80
	each_is_refused <<-'END'
		3|numbers instances from 1|[connectivity]\nnk=k:2\nsp=k_0.a:HBM[0]\n
		3|mount with linker=vitis|[connectivity]\nnk=k:2\nsp=k_2.a:HBM0\n
		2|makes only KERNEL_1|[connectivity]\nsp=k_2.a:HBM[0]\n
		3|no instance named 'k_1'|[connectivity]\nnk=k:1:x\nsp=k_1.a:HBM[0]\n
		3|MEM is a target of the V80's linker|[connectivity]\nsp=k_1.a:HBM[0]\nsp=k_1.b:MEM\n
		3|already connected to hbm0|[connectivity]\nsp=k_1.a:HBM[0]\nsp=k_1.a:HBM[1]\n
		2|more names|[connectivity]\nnk=k:1:x.y\nsp=x.a:HBM[0]\n
		2|fewer names|[connectivity]\nnk=k:2:x\nsp=x.a:HBM[0]\n
		2|runs backwards|[connectivity]\nsp=k_1.a:HBM[3:1]\n
		2|runs backwards|[connectivity]\nsp=k_1.a:DDR[3:0]\n
		2|no bank 'HBM[0]::HBM[1]'|[connectivity]\nsp=k_1.a:HBM[0]::HBM[1]\n
		2|no bank 'HBM[60:64]'|[connectivity]\nsp=k_1.a:HBM[60:64]\n
		2|no bank 'HBM[4294967297]'|[connectivity]\nsp=k_1.a:HBM[4294967297]\n
		2|no bank 'HBM[1'|[connectivity]\nsp=k_1.a:HBM[1\n
		2|no bank 'DDR[4]'|[connectivity]\nsp=k_1.a:DDR[4]\n
		2|no bank 'PLRAM[0]'|[connectivity]\nsp=k_1.a:PLRAM[0]\n
	END
}

@test "each card has its banks, its default, and Vitis's numbering" {
	local card default last gib
	mount_fs u200,u250,u280,u50,u55c,u25,u30,x3522pv,u2 \
		-o "$(for card in u200 u250 u280 u50 u55c u25 u30 x3522pv u2; do echo -n "$card.profile=$card,"; done)"
	while read -r card default last gib; do
		DEV=$MNT/$card
		cd "$DEV"
		load_ports <<<$'[connectivity]\nnk=k:2\nsp=k_1.a:'"$last"
		placed "$default" port=k_2.a
		placed "$(tr -d '[]' <<<"${last,,}")" port=k_1.a
		assert "$(awk -F '[ =]' '{ sum += $5 } END { print int(sum / 2^30) }' banks)" -eq "$gib"
	done <<-END
		u200 ddr1 PLRAM[2] 64
		u250 ddr1 PLRAM[3] 64
		u280 hbm0 DDR[1] 40
		u50 hbm0 HBM[31] 8
		u55c hbm0 HBM[31] 16
		u25 ddr0 DDR[1] 4
		u30 ddr0 DDR[0] 4
		x3522pv ddr0 DDR[0] 4
		u2 ddr0 DDR[0] 4
	END
}

@test "a bank or a type may be spelt as its vendor spells it" {
	local bank spelling
	mount_v80 'default_bank=HBM[8:9]'
	placed 'hbm[8:9]'
	while read -r bank spelling; do
		placed "$bank" "bank='$spelling'"
	done <<-END
		vnoc HBM_VNOC
		vnoc vrt::MemoryRangeType::HBM_VNOC
		vnoc MEM
		vnoc mem7
		hbm3 HBM[3]
		hbm3 HBM[3:3]
		hbm1 HBM 1
		hbm1 HBM01
		ddr DDR3
		ddr bank0
		ddr XCL_MEM_DDR_BANK1
	END
	refused EINVAL "needs a channel" bank=MemoryRangeType::HBM
	refused ENOENT "no bank 'DDR4'" bank=DDR4
	ctl alloc buffers/typed dtype=QNN_DATATYPE_SFIXED_POINT_8 shape=4
	assert_attr dtype buffers/typed = sfixed8
	set_bank 'HBM[2]' buffers
	placed hbm2
}

@test "a device's own names win over the vendors'" {
	mount_card type=ram,bank=mem,bank=bank:count=2:size=1M,bank=ddr:count=2:size=1M,bank=host0:size=1M,bank=l2:size=1M
	placed mem bank=MEM
	placed bank1 'bank=bank[1]'
	placed l2 bank=L2SRAM
	refused EINVAL "with a count and an address" 'bank=DDR[0:1]'
	load_ports <<<$'[connectivity]\nsp=k_1.a:HOST[0]'
	placed host0 arg=k_1.a
}

@test "ranges past the limit are refused" {
	mount_card type=ram,bank=c:count=128:size=4K:address=0
	awk 'BEGIN { print "[connectivity]"
		for (i = 0; i < 128; i++) for (j = i + 1; j < 128; j++) print "sp=k_1.p" n++ ":c[" i ":" j "]" }' >"$T/many"
	fails_with E2BIG load_ports "$T/many"
	contains "$(last_error)" "line 4098" "4096 different ranges"
}
