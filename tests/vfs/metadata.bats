#!/usr/bin/env bats
# variants: ACCESS=direct,copy,cached STORED=,1

load posix

@test "modes follow the umask and chmod" {
	(umask 027 && touch f && mkdir d)
	(umask 0 && touch open && mkdir wide)
	assert "$(stat -c %a f d open wide | xargs)" = '640 750 666 777'
	chmod 4711 f
	chmod 1777 d
	assert "$(stat -c %a f d | xargs)" = '4711 1777'
}

@test "owners and modes decide who may do what" {
	needs_root
	mkdir -m 1777 shared
	mkdir -m 2777 group
	chgrp 4242 group
	(umask 077 && echo secret >shared/root)
	as_user "$NOBODY" touch shared/mine group/f
	as_user "$NOBODY" mkdir group/d
	assert "$(stat -c %u:%g shared/mine group/f | xargs)" = "$NOBODY:$NOBODY $NOBODY:4242"
	assert -g group/d
	fails_with EACCES as_user "$NOBODY" cat shared/root
	fails_with EACCES as_user "$NOBODY" touch new
	fails_with EPERM as_user "$NOBODY" rm -f shared/root
	fails_with EPERM as_user "$NOBODY" chown 0 shared/mine
	chown "$NOBODY" shared/root
	assert "$(as_user "$NOBODY" cat shared/root)" = secret
}

@test "writing, truncating and chown clear set-id bits" {
	needs_root
	for name in written truncated emptied given kept; do
		echo data >$name
		chmod 6777 $name
	done
	as_user "$NOBODY" poke 0 x written
	as_user "$NOBODY" truncate -s 1 truncated
	as_user "$NOBODY" put emptied x
	chown "$NOBODY" given
	poke 0 x kept
	assert "$(stat -c '%n %a' written truncated emptied given kept | xargs)" = \
		'written 777 truncated 777 emptied 777 given 777 kept 6777'
}

@test "times keep their nanoseconds, also over dirty data" {
	py times
}

@test "changes move the modification time" {
	mkdir created removed
	echo data | tee written truncated removed/f >/dev/null
	touch -d @1000 created removed written truncated
	poke 0 x written
	truncate -s 1 truncated
	touch created/f
	rm removed/f
	assert -z "$(find created removed written truncated -maxdepth 0 ! -newermt @2000)"
}

@test "users' attributes are set, listed, replaced and removed" {
	touch f
	mkdir d
	py user_attributes
}

@test "flock and record locks exclude other processes" {
	touch f
	py locks
}

@test "cp -a copies a tree in and out unchanged" {
	describe() {
		(cd "$1" && find . -printf '%p %y %m %n %T@ %l\n' | sort && getfattr -d sub/big)
	}
	mkdir -p "$T/tree/sub/empty"
	random_file "$T/tree/sub/big" $((5 * M + 1))
	setfattr -n user.note -v kept "$T/tree/sub/big"
	ln "$T/tree/sub/big" "$T/tree/same"
	ln -s sub/big "$T/tree/link"
	install -m 400 /dev/null "$T/tree/locked"
	cp -a "$T/tree" tree
	cp -a tree "$T/back"
	diff -r "$T/tree" "$T/back"
	diff <(describe "$T/tree") <(describe "$T/back")
}

@test "buffers/ can be bind-mounted as scratch space" {
	needs_root
	mkdir "$T/scratch"
	mount --bind . "$T/scratch"
	echo data >"$T/scratch/f"
	assert "$(cat f)" = data
	umount -i "$T/scratch"
}
