#!/usr/bin/env bats
# The command language: input as people type it, paths, batches and error sentences.

load ../common/helpers

size_of() {
	stat -c %s "$@" | xargs
}

@test "reading ctl prints every verb" {
	mount_ram
	for verb in alloc prefetch pin unpin unpin-all commit evict unmap invalidate verify wait \
		cancel begin end; do
		grep -qw -- "$verb" ctl || fail "no $verb"
	done
}

@test "case, tabs, CRLF, a byte-order mark, blank lines and comments are tolerated" {
	mount_ram
	ctl_write '\xef\xbb\xbf# plan\r\n\r\n  ALLOC\tbuffers/A \t Size=1K\r\n \n'
	ctl_write 'Alloc buffers/b#c size=2 # why\nPREFETCH buffers/A ASYNC\nWait\n'
	assert "$(size_of buffers/A buffers/b#c)" = '1024 2'
	assert -z "$(cat errors)"
}

@test "paths take shell-style quotes and backslashes" {
	mount_ram
	cat >ctl <<-'EOF'
		alloc 'buffers/a b' size=1
		alloc "buffers/it's" size=2
		alloc buffers/c\ d size=3
		alloc buffers/"say \"hi\"" size=4
		alloc 'buffers/back\slash' size=5
		alloc 'buffers/# k=v' size=6
		alloc buffers/größe size=7
		alloc buffers/async size=8
	EOF
	cd buffers
	assert "$(size_of 'a b' "it's" 'c d' 'say "hi"' 'back\slash' '# k=v' größe async)" = \
		'1 2 3 4 5 6 7 8'
}

@test "sizes are decimal, hexadecimal or in powers of 1024" {
	mount_ram
	for size in 4096 0x1000 0X1000 4k 4K 4KB 4kb 4KiB 04096 0.00390625M; do
		ctl alloc "buffers/$size" "size=$size"
	done
	assert "$(stat -c %s buffers/* | uniq)" = 4096
}

@test "bad syntax gives EINVAL and a sentence that shows the culprit" {
	mount_ram
	echo data >buffers/f
	while read -r culprit command; do
		fails_with EINVAL ctl "$command"
		error=$(last_error)
		matches "$error" '^[0-9]+ EINVAL .*: '
		contains "${error#*: }" "$culprit"
	done <<-'EOF'
		frobnicate frobnicate buffers/f
		pin pin
		colour pin buffers/f colour=red
		quickly pin buffers/f quickly
		discard pin buffers/f discard
		async unpin buffers/f async
		length pin buffers/f length
		length pin buffers/f length=
		length pin buffers/f length=0
		length pin buffers/f length=1 length=2
		4X pin buffers/f length=4X
		-1 pin buffers/f offset=-1
		99999999999999999999 pin buffers/f length=99999999999999999999
		quot pin 'buffers/f
		size alloc buffers/new
		buffers/f unpin-all buffers/f
		begin end
	EOF
	assert "$(ls buffers)" = f
	assert_stat pinned -eq 0
}

@test "a failure skips the rest of its write, but not the next write" {
	mount_ram
	py failure_skips_its_write
}

@test "a last line without a newline runs at once, unless its write was 4096 bytes or more" {
	mount_ram
	py unended_line
}

@test "a long script survives being cut into blocks" {
	mount_ram
	seq -f 'alloc buffers/file-%g size=100' 1000 | dd of=ctl bs=4096 iflag=fullblock status=none
	assert "$(find buffers -size 100c -type f | wc -l)" -eq 1000
}

@test "a line over 16 KiB gives E2BIG, and its tail is not taken for a command" {
	mount_ram
	py long_line
	assert "$(wc -c <errors)" -lt $((8 * K))
}

@test "binary input is refused, and errors stays printable" {
	mount_ram
	fails_with EINVAL ctl_write 'alloc buffers/a\0b size=1\n'
	fails_with ENOENT ctl_write 'pin buffers/\x1b[2J\x07\n'
	contains "$(last_error)" '\x1b[2J\x07'
	refute grep -a '[^[:print:]]' errors
	assert -z "$(ls buffers)"
}

@test "a path is relative to the device, or absolute, and follows links" {
	stored f "$M"
	mount_store
	mkdir buffers/d
	ln -s ../f buffers/d/relative
	ln -s "$DEV/buffers/f" buffers/absolute
	for path in buffers/f ./buffers//d/../f ../ram0/buffers/f "$DEV/buffers/f" \
		buffers/d/relative buffers/absolute buffers/ .; do
		ctl pin "$path"
		assert_attr pinned buffers/f -eq "$M"
		ctl unpin-all
	done
}

@test "a path never leads out of the mount" {
	stored f "$M"
	mount_store
	ln -s "$T/f" buffers/absolute
	ln -s ../../../f buffers/relative
	ln -s "$T" buffers/directory
	for path in "$T/f" "$STORE/f" ../../f "${MNT}x/ram0/buffers/f" buffers/absolute \
		buffers/relative buffers/directory/f buffers/.devmemfs; do
		fails_with ENOENT ctl prefetch "$path"
	done
	fails_with ENOENT ctl alloc buffers/directory/new size=1
	assert ! -e "$T/new"
}

@test "a path that cannot be followed gives the usual errno" {
	mount_ram
	touch buffers/f
	ln -s loop buffers/loop
	fails_with ENOENT ctl pin buffers/missing
	fails_with ENOTDIR ctl pin buffers/f/g
	fails_with ELOOP ctl pin buffers/loop
	fails_with ENAMETOOLONG ctl alloc "buffers/$(printf %0256d 0)" size=1
	refute ctl pin stats
	refute ctl alloc new size=1
}

@test "a batch takes effect at its end" {
	mount_ram
	exec {fd}>ctl
	printf '%s\n' begin 'alloc buffers/a size=1M' 'alloc buffers/b size=2M' >&$fd
	assert -z "$(ls buffers)"
	echo end >&$fd
	exec {fd}>&-
	assert "$(size_of buffers/a buffers/b)" = "$M $((2 * M))"
}

@test "a batch that cannot be done leaves nothing behind" {
	for mount in mount_ram mount_store; do
		$mount size=8M
		echo taken >buffers/taken
		used=$(stat_of used)
		fails_with EEXIST ctl_write 'begin\nalloc buffers/a size=1M\nalloc buffers/taken size=1\nend\n'
		fails_with EEXIST ctl_write 'begin\nalloc buffers/a size=1M\nalloc buffers/a size=1\nend\n'
		fails_with ENOSPC ctl_write 'begin\nalloc buffers/a size=1M\nalloc buffers/b size=15T\nend\n'
		assert "$(ls buffers) $(cat buffers/taken)" = 'taken taken'
		eventually assert_stat used -eq "$used"
		unmount_fs
	done
	assert "$(ls "$STORE")" = taken
}

@test "after a failed line, end fails too, and the next batch is fresh" {
	mount_ram
	py failed_batch
}

@test "a batch belongs to its open, and closing early discards it" {
	mount_ram
	exec {fd}>ctl
	printf '%s\n' begin 'alloc buffers/batched size=1M' >&$fd
	ctl alloc buffers/other size=1
	fails_with EINVAL ctl end
	exec {fd}>&-
	assert "$(ls buffers)" = other
	assert_stat used -lt "$M"
}

@test "a batch outlives a child that inherited its descriptor" {
	mount_ram
	{
		echo begin
		seq -f 'alloc buffers/%g size=1' 3
		echo end
	} >ctl
	assert "$(echo buffers/*)" = 'buffers/1 buffers/2 buffers/3'
}

@test "a batch over 65,536 commands gives E2BIG" {
	mount_ram
	py long_batch
}

@test "the attribute takes one command without its path, and none that makes names" {
	mount_ram
	random_file buffers/f "$M"
	xctl buffers/f $'PIN\tlength=4k\r\n'
	assert_attr pinned buffers/f -eq "$M"
	fails_with EINVAL xctl buffers/f $'unpin\npin'
	fails_with EINVAL xctl buffers/f unpin buffers/f
	fails_with EINVAL xctl buffers/f begin
	fails_with EINVAL xctl buffers alloc size=1
	fails_with ERANGE xctl buffers/f pin offset=2M length=1
	matches "$(last_error)" '^[0-9]+ ERANGE pin .*buffers/f'
	refute attr ctl buffers/f
	assert_attr pinned buffers/f -eq "$M"
}

@test "errors keeps the last 64 failures, numbered, newest last, and the log has them too" {
	mount_ram
	py many_errors
	grep -q 'ENOENT pin buffers/missing-70: ' "$T/log"
}
