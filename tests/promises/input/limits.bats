#!/usr/bin/env bats
# Past each limit of the manual comes a refusal that names it, within the caps of helpers.bash.

load helpers

# config_refused PIECE SOURCE [ARGUMENT...]
config_refused() {
	capped mount_refused "$@" "$MNT"
}

@test "ctl refuses an endless line, zeros and an endless batch" {
	mount_ram
	cap_daemon
	yes x | tr -d '\n' | refused E2BIG '16.0 KiB' pour ctl
	refused E2BIG '16.0 KiB' pour ctl </dev/zero
	refused E2BIG '16.0 KiB' xctl buffers pin "$(repeated ' ' 60000)" async
	{ echo begin && yes 'alloc buffers/a size=1'; } | refused E2BIG '65536 commands' pour ctl
	{ echo begin && yes "alloc buffers/$(repeated a 16000) size=1"; } | refused E2BIG '32.0 MiB' pour ctl
	assert -z "$(ls buffers)"
}

@test "the other control files refuse endless input" {
	mount_ram profile=v80
	cap_daemon
	refused E2BIG '4.0 MiB' pour ports </dev/zero
	refused E2BIG '65536 records' pour bind </dev/zero
	for setting in size pin_limit state; do
		refused EINVAL NUL pour $setting </dev/zero
	done
	yes 9 | tr -d '\n' | refused EINVAL 'too large' pour size
	assert_stat capacity -eq $((64 * M))
}

@test "huge sizes, shapes and arrays are refused, and take nothing" {
	mount_ram
	cap_daemon
	while IFS='|' read -r errno piece command; do
		refused "$errno" "$piece" ctl "$command"
	done <<-EOF
		EINVAL|too large|alloc buffers/a size=8192P
		EINVAL|too large|alloc buffers/a size=0x$(repeated f 10000)
		ENOSPC|64.0 MiB|alloc buffers/a size=8191P
		ENOSPC|64.0 MiB|map regions/a length=8191P policy=manual
		EINVAL|16 dimensions|alloc buffers/a dtype=int8 shape=$(repeated 1, 16)1
		EINVAL|too large|alloc buffers/a dtype=int8 shape=4294967296x4294967296
		EINVAL|not a shape|alloc buffers/a dtype=int8 shape=$(repeated 9 10000)
		EINVAL|too large|alloc buffers/a dtype=uint8 shape=1,2,16777218,1 layout=ubwc-nv12
		EINVAL|16777216 elements|array regions/a dtype=int8 extent=16777217x1
		EINVAL|16777216 tiles|array regions/a dtype=int8 extent=16777216x16777216x16777216
		EINVAL|16777216 tiles|array regions/a dtype=int8 extent=1048576x1048577
		EINVAL|2048 layers|array regions/a dtype=int8 extent=1x1 layers=2049
		EINVAL|levels|array regions/a dtype=int8 extent=1x1 levels=4294967295
		ENAMETOOLONG|too long|alloc buffers/$(repeated a 16000) size=1
	EOF
	assert "$(find buffers regions -type f)$(stat_of used)" = 0
}

@test "a batch that changes too many tiles is refused, over however many arrays" {
	mount_ram
	# What undoes 2^24 tiles takes 256 MiB.
	cap_daemon $((256 * M + CAP_BYTES))
	for i in {1..100}; do
		echo "array regions/$i dtype=int8 extent=1048576x1048576"
		echo "unbind regions/$i origin=0,0 extent=1048576x$((i == 1 ? 256 : 1048576))"
	done | sed '1i begin' | sed '$a end' | refused E2BIG '16777216 tiles' pour ctl
	assert -z "$(ls regions)"
	ctl array regions/a dtype=int8 extent=1048576x1048576
	ctl unbind regions/a origin=0,0 extent=1048576x1048576
}

@test "a file takes 128 KiB of attributes" {
	mount_ram
	cap_daemon
	touch buffers/f
	py fill_attributes
}

@test "a list of pages past 64 KiB is refused" {
	mount_ram page_size=64K
	cap_daemon
	truncate -s 1T buffers/f
	seq -f 'pin buffers/f offset=%gM length=1' 2000 | pour ctl
	refused E2BIG 'fit in an attribute' attr pages buffers/f
}

@test "a job past the 65,536 that may wait is refused" {
	stored f "$M"
	faulty_store
	mount_store
	fault hold-read
	CAP_SECONDS=20 cap_daemon $((2 * CAP_BYTES))
	yes 'prefetch . async' | refused EBUSY 65536 pour ctl
	fault
}

@test "a hostile config.cfg or system_map.xml is refused, and the old ports stay" {
	mount_ram profile=v80
	cap_daemon
	printf '[connectivity]\nnk=k:1\nsp=k_0.p:HBM1\n' | pour ports
	printf '[connectivity]\nnk=k:4097\n' | refused EINVAL 4096 pour ports
	printf '[connectivity]\nnk=k:1:%s\n' "$(repeated n 256)" | refused EINVAL 255 pour ports
	{ echo '[connectivity]' && seq -f 'nk=k%g:4096' 200000; } | refused E2BIG 65536 pour ports
	{ echo '<SystemMap>' && repeated '<a>' 1300000; } | refused E2BIG 'nested 64' pour ports
	{ echo '<SystemMap>' && seq -f '<Kernel><Name>k%g</Name></Kernel>' 70000; } |
		refused E2BIG 65536 pour ports
	{ echo '<SystemMap' && seq -f 'a%g=""' 350000; } | refused EINVAL 'bad XML' pour ports
	{ echo '<SystemMap><Kernel><Name>' && repeated '&#97;' 800000 && echo '</Name>'; } |
		refused EINVAL 255 pour ports
	{
		echo '<!DOCTYPE SystemMap [<!ENTITY e0 "ha">'
		for i in {1..30}; do
			echo "<!ENTITY e$i \"&e$((i - 1));&e$((i - 1));&e$((i - 1));\">"
		done
		echo ']><SystemMap>&e30;</SystemMap>'
	} | refused EINVAL DOCTYPE pour ports
	assert "$(cat ports)" = 'k_0.p bank=hbm1'
}

@test "a huge or endless INI file is refused" {
	config_refused 'larger than 1.0 MiB' /dev/zero
	yes '# and on' | config_refused 'larger than 1.0 MiB' /dev/stdin
	truncate -s 1T huge.ini
	config_refused 'larger than 1.0 MiB' ./huge.ini
	{ echo '[ram0]' && repeated "'\" " 340000; } >quotes.ini
	config_refused 'line 2: unknown option' ./quotes.ini
	seq -f '[ram%g]' 50000 >many.ini
	config_refused 'line 65: a mount has at most 64 devices' ./many.ini
}

@test "options past their limits are refused" {
	config_refused '64 devices' "$(seq -s , -f ram%g 65)"
	config_refused 'up to 32' "$(repeated a 100000)"
	while IFS='|' read -r piece options; do
		config_refused "$piece" ram0 -o "$options"
	done <<-EOF
		at most 128 banks|$(seq -s , -f 'bank=b%g:size=4K' 129)
		at most 1024 banks|bank=a:count=1024:size=4K,bank=b
		at most 1024|bank=a:count=1025:size=4K
		up to 23|bank=$(repeated b 24)
		largest address|bank=a:count=1024:size=8P:address=0
		64K to 1G|page_size=2G
		64|size=63K
		more than 100%|size=101%
		too large|size=$(repeated 9 100000)
		at most 31536000|commit_interval=31536001
		at most 31536000|metadata_ttl=31536001
	EOF
}

@test "the Python package refuses huge headers and indexes" {
	mount_ram
	CAP=$((384 * M)) capped py huge_headers
}
