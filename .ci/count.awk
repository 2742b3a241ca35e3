# Adds up the results in a log of `make check`. Fails if a test failed or none passed.

# bats. A test that was planned and never reported has failed.
/^1\.\.[0-9]+$/ { planned += substr($0, 4) }
/^ok [0-9]+ / { reported++; if (/ # skip/) skipped++; else passed++ }
/^not ok [0-9]+ / { reported++; failed++ }

# Check: "97%: Checks: 40, Failures: 1, Errors: 0"
/^[0-9]+%: Checks: / { passed += $3 - $5 - $7; failed += $5 + $7 }

END {
	if (planned > reported)
		failed += planned - reported
	printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
	exit (failed || !passed)
}
