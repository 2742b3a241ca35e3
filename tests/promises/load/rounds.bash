# shellcheck shell=bash
# Rounds of race/main.c, and what must hold after each.

descriptors() {
	find "/proc/$DAEMON/fd" -mindepth 1 | wc -l
}

has_descriptors() {
	assert "$(descriptors)" -le "$1"
}

anonymous_kib() {
	awk '$1 == "RssAnon:" { print $2 }' "/proc/$DAEMON/status"
}

# What is pinned is resident, the store gets all that is dirty, and all memory can be had back.
cache_is_in_order() {
	ctl cancel
	assert_stat pinned -le "$(stat_of pin_limit)"
	getfattr -n user.devmem.pages buffers/*/* --only-values >"$T/pages"
	assert_attr pinned buffers -le "$(awk '/pinned/ { sum += $2 } END { print sum + 0 }' "$T/pages")"
	ctl commit buffers
	diff -r -x .devmemfs buffers "$STORE"
	ctl verify buffers
	ctl unpin-all
	eventually ctl evict buffers
	eventually assert_stat used -eq 0
}

# round NUMBER OPERATIONS SIZE: adds to the caller's `totals`.
round() {
	local said counts i
	rm -rf "$T/plain" && mkdir "$T/plain"
	said=$("$BUILD/tests/promises/load/race" $((SEED * 1000 + $1)) "$2" "$3" "$DEV" "$T/plain" \
		${STORED:+"$STORE"} 3>&- 4>&-) || fail "in round $1, after: $(grep -v EINTR errors)"
	read -ra counts <<<"$said"
	for i in 0 1 2; do
		totals[i]=$((totals[i] + counts[i]))
	done
	totals[3]=$((counts[3] > totals[3] ? counts[3] : totals[3]))
	diff -r -x brawl "$T/plain" buffers
	[[ -z ${STORED-} ]] || cache_is_in_order
	ends_empty
}

# rounds COUNT OPERATIONS SIZE: leaves the daemon's memory after each in `memory`.
rounds() {
	local totals=(0 0 0 0) idle number
	memory=()
	idle=$(descriptors)
	for ((number = 0; number < $1; number++)); do
		round "$number" "$2" "$3"
		eventually has_descriptors "$idle"
		memory+=("$(anonymous_kib)")
	done
	figures "${totals[0]} operations, ${totals[1]} attachments, ${totals[2]} refusals," \
		"$(stat_of evictions) evictions; the slowest took ${totals[3]} ms"
}
