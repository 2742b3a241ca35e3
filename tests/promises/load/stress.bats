#!/usr/bin/env bats
# bats file_tags=soak
# stress-ng's tests of files, with their checks on. Left out are those that never touch the directory
# they are given, those for features of other filesystems, and io-uring, which in 0.15 fails on
# tmpfs too.
# variants: ACCESS=direct,copy,cached,cuda STORED=,1

load helpers

STRESSORS=(access aio aiol chdir chmod chown copy-file dentry dir dirdeep dirmany dnotify fallocate
	fcntl filename flock fpunch fsize hdd inotify iomix lease link locka lockf lockofd mknod
	mmap msync open readahead rename revio seek symlink sync-file touch utime xattr)

SIZES=(--copy-file-bytes 128M --dirdeep-inodes 2000 --dirmany-bytes 1K --dir-dirs 500 --dentries 500
	--chdir-dirs 100 --fallocate-bytes 16M --hdd-bytes 16M --iomix-bytes 16M --mmap-bytes 4M
	--mmap-file --msync-bytes 4M --open-max 500 --readahead-bytes 16M --revio-bytes 16M --seek-size 16M
	--sync-file-bytes 16M)

@test "stress-ng finds no fault in files, names, locks or attributes" {
	needs_program stress-ng
	local name seconds failed=() size=1G
	seconds=$(quick_or_long 1 4)
	[[ -z ${STORED-} ]] || size=8M
	mount_device "size=$size,page_size=256K"
	cd "$T"
	for name in "${STRESSORS[@]}"; do
		stress-ng "--$name" 2 "${SIZES[@]}" --verify --seed "$SEED" --timeout "$seconds" \
			--temp-path "$DEV/buffers" 3>&- 4>&- || failed+=("$name")
	done
	assert "${failed[*]}" = ''
	figures "${#STRESSORS[@]} stressors, $seconds s each"
	ends_empty
}
