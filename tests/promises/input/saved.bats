#!/usr/bin/env bats
# Files as people save them give the clean file's result, or a sentence that says what to change.

load helpers

FORMS=(crlf cr marked unended padded blank-lines tabs latin-1-comments)
# Commands are a stream and name files by their bytes, so these are for the other files.
WIDE_FORMS=(utf-16 utf-16le utf-16be)

# reads_alike READER EXPECTED FORM... <FILE: the reader prints the same for the file in each form.
reads_alike() {
	local form
	cat >"$T/clean"
	assert "$("$1" "$T/clean")" = "$2" || return
	for form in "${@:3}"; do
		saved_as "$form" <"$T/clean" >"$T/saved"
		refute cmp -s "$T/clean" "$T/saved" || return
		assert "$("$1" "$T/saved")" = "$2" || fail "(as $form)" || return
	done
}

after_commands() {
	rm -f regions/* buffers/*
	cat "$1" >ctl && stat -c '%n %s' buffers/* regions/* | paste -sd ,
}

after_mounting() {
	mount_fs "$1" || return
	{ DEV=$MNT/models info_of store && cat "$MNT"/models/{size,pin_limit} "$MNT/card/banks"; } | paste -sd ,
	unmount_fs
}

after_ports() {
	echo '[connectivity]' >ports
	cat "$1" >ports && paste -sd , ports
}

@test "commands do the same however they were saved" {
	mount_ram
	reads_alike after_commands 'buffers/größe a 1536,buffers/t 24,regions/v 512' \
		"${FORMS[@]}" commented <<-'EOF'
			# the café's buffers
			alloc "buffers/größe a" size=1.5K
			begin
			alloc buffers/t dtype=float32 shape=2,3
			view regions/v from=buffers/größe\ a offset=1K
			end
		EOF
}

@test "a CR in quotes or after a backslash is part of a name" {
	mount_ram
	ctl_write 'alloc "buffers/a\rb" size=1\ralloc buffers/c\\\rd size=2\r'
	assert "$(stat -c %s $'buffers/a\rb' $'buffers/c\rd' | xargs)" = '1 2'
}

@test "commands and settings in UTF-16 are refused, and never read in part" {
	mount_ram
	for form in "${WIDE_FORMS[@]}"; do
		echo 'alloc buffers/a size=1' | saved_as "$form" | refused EINVAL UTF-8 pour ctl
		echo '25%' | saved_as "$form" | refused EINVAL UTF-8 pour pin_limit
	done
	assert "$(ls buffers)$(cat pin_limit)" = $((32 * M))
	printf '\xef\xbb\xbf25%%\r\n\0' | pour pin_limit
	assert "$(cat pin_limit)" = $((16 * M))
}

@test "an INI file gives the same devices however it was saved" {
	mkdir "$T/größe's"
	reads_alike after_mounting \
		"$T/größe's,$((8 * M)),$((6 * M)),a0 capacity=65536 used=0,a1 capacity=65536 used=0" \
		"${FORMS[@]}" "${WIDE_FORMS[@]}" no-break-spaces {spaced,tight}-equals commented <<-'EOF'
			# the café's devices
			pin_limit = 75%
			[models]
			type = ram
			size = 8M ; of 16
			store = größe's
			[card]
			type = ram
			bank = a count=2 size=64K
		EOF
}

@test "nothing after a section's name is dropped unread" {
	for line in '[ram0] size=1M]' "[ram0$(repeated ' ' 50)1]"; do
		echo "$line" >devices.ini
		mount_refused 'line 1: ' --check ./devices.ini "$MNT"
	done
}

@test "config.cfg gives the same ports however it was saved" {
	mount_ram profile=v80
	reads_alike after_ports 'in.a bank=hbm1,out.b bank=ddr' \
		"${FORMS[@]}" "${WIDE_FORMS[@]}" no-break-spaces spaced-equals commented <<-'EOF'
			# the café's kernels
			[connectivity]
			nk=copy:2:in out
			sp=in.a: HBM1
			sp=out.b:DDR0
		EOF
}

@test "system_map.xml gives the same ports however it was saved" {
	mount_ram profile=v80
	reads_alike after_ports 'k.p bank=hbm5 args=in' "${FORMS[@]}" "${WIDE_FORMS[@]}" spaced-equals <<-'EOF'
		<?xml version='1.0' encoding='UTF-8'?>
		<!-- the café's kernel -->
		<SystemMap><Kernel>
		<Name>
		k
		</Name>
		<functional_args><arg name='in' port="p"/></functional_args>
		<connection port='p' target='HBM&#53;'/>
		</Kernel></SystemMap>
	EOF
}

@test "an index of shards may have a byte-order mark" {
	mount_ram
	py marked_index
}
