#!/usr/bin/env bats
# Profiles, and banks that options or an INI file list.

load helpers

@test "a profile is emulated only when nothing gives a type" {
	mount_fs a,b,ram0,ram1 -o a.profile=PVA,b.profile=pva,b.type=ram,ram0.profile=pva
	assert "$(cd "$MNT" && sed -n 's/^emulated //p' {a,b,ram0,ram1}/info | xargs)" = "1 0 0 0"
	cmp "$MNT"/{a,ram0}/banks
	contains "$(<"$MNT/ram1/banks")" "mem capacity="
}

@test "every option overrides the profile, wherever it stands, and the last profile wins" {
	printf '[ssd]\npage_size = 1M\nstore = store\nprofile = cxl-ssd\n[npu]\nprofile = v80\n' >a.ini
	mount_fs ./a.ini -o npu.bank=L2:size=2M,npu.bank=tcm:size=64K,npu.profile=pva,npu.size=8M
	assert "$(value_of page_size "$MNT/ssd/info")" -eq "$M"
	diff "$MNT/npu/banks" - <<-END
		dram capacity=$((8 * M)) used=0
		l2 capacity=$((2 * M)) used=0
		tcm capacity=65536 used=0
	END
}

@test "an INI section lists the same banks however it was saved or typed" {
	local form
	DEV=$MNT/card
	for form in clean typed "${FORMS[@]}"; do
		case $form in
		clean) cat ;;
		typed) sed '/^\[/!s/.*/\U&/; s/\([A-Z]\)=/\1 = /g; s/$/ ; why/' ;;
		*) saved_as "$form" ;;
		esac <"$SAMPLES/card.ini" >"$T/card.ini"
		mount_fs ./card.ini
		ctl alloc buffers/a size=4K
		diff "$DEV/banks" - <<-END || fail "as $form"
			sram0 address=0x10000 capacity=65536 used=0
			sram1 address=0x20000 capacity=65536 used=0
			main address=0x100000 capacity=$M used=4096
		END
		unmount_fs
	done
}

@test "banks that make no sense are refused in one sentence" {
	local piece options
	while IFS='|' read -r piece options; do
		mount_refused "$piece" ram0 "$MNT" -o "$options"
	done <<-END
		not a profile (v80, pva, cxl-ssd)|profile=v81
		needs a store|profile=cxl-ssd
		cannot be combined with banks that have addresses|profile=v80,store=$STORE
		l2 has one|profile=pva,default_bank=l2,store=$STORE
		default_bank: ram0 has no bank 'l3'|profile=pva,default_bank=l3
		not a bank's name|bank=size=1M
		not a bank's name|bank=a23456789012345678901234
		'colour' is not|bank=a:colour=red
		not a multiple of 4.0 KiB|bank=a:size=5000
		not a multiple of 4.0 KiB|bank=a:size=4K:address=1
		size must not be zero|bank=a:size=0
		count must not be zero|bank=a:size=4K:count=0
		needs a size|bank=a:address=0
		both lack a size|bank=a,bank=b
		two banks are named a1|bank=a:size=4K:count=2,bank=a1:size=4K
		overlap at 0x1000|bank=a:size=8K:address=0,bank=b:size=4K:address=4K
		all banks or to none|profile=v80,bank=extra:size=4K
		a count and an address|profile=pva,bank=any:across=l2
		takes no size|profile=v80,bank=vnoc:size=1G
		past the largest address|bank=a:size=4096P:count=4:address=0
		at most 1024 banks|bank=a:size=4K:count=1024,bank=b
		at most 128 banks|$(printf 'bank=b%d:size=4K,' {0..128})
	END
	printf '[ram0]\n\nbank = a size=lots\n' >a.ini
	mount_refused "a.ini, line 3: bank: 'lots'" ./a.ini "$MNT"
}

@test "cxl-ssd pins half of its memory, until the limit is raised" {
	stored a $((12 * M))
	mount_card "profile=cxl-ssd,store=$STORE,size=16M"
	ctl pin buffers/a length=1
	assert_stat pinned -eq $((512 * K))
	ctl pin buffers/a length=8M
	fails_with EDQUOT ctl pin buffers/a
	put pin_limit 90%
	ctl pin buffers/a
	assert_attr resident buffers/a -eq $((12 * M))
	ctl unpin-all
	assert_stat pinned -eq 0
}

@test "cxl-ssd unmaps whole GiB, with their pins and pages" {
	truncate -s 2G "$STORE/a"
	mount_card "profile=cxl-ssd,store=$STORE,size=16M"
	poke "$G" data buffers/a
	ctl pin buffers/a offset=1G length=1M
	ctl prefetch buffers/a length=512K
	fails_with EINVAL ctl unmap buffers/a offset=1G length=512M
	fails_with EINVAL ctl unmap buffers/a offset=512M length=1G
	ctl unmap buffers/a offset=1G length=1G
	assert_attr pinned buffers/a -eq 0
	assert_attr resident buffers/a -eq $((512 * K))
	assert "$(peek "$G" 4 buffers/a)" = data
	ctl unmap buffers/a offset=1G length=1G discard
	is_zero buffers/a "$G" 4
}
