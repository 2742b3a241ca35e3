# Finds Python in shell scripts, where ruff cannot see it. A `python -c` of one short line may stay.

function found(what) {
	printf "%s:%d: %s; move it into a .py file\n", FILENAME, FNR, what
	status = 1
}

BEGIN {
	LONGEST = 80
	PYTHON = "(^|[^[:alnum:]_.])(py|py_as|python[0-9.]*|PYTHON|PY)[^[:alnum:]_./=-]"
}

/^[ \t]*#/ { next }

# Joins continued lines.
sub(/\\$/, "") { start = start $0; next }
{ line = start $0; start = "" }

line ~ PYTHON "[^|;]*<<" { found("Python on standard input") }

line ~ /^[ \t]*(import [a-z_.]+(, [a-z_.]+)*$|from [a-z_.]+ import |def [a-z_]+\(.*:$)/ {
	found("a line of Python")
}

line ~ /=['"]import [a-z_]/ { found("Python in a variable") }

match(line, PYTHON "[^|;']* -[A-Za-z]*c[ \t]+['\"]") {
	quote = substr(line, RSTART + RLENGTH - 1, 1)
	end = index(substr(line, RSTART + RLENGTH), quote)
	if (!end || end > LONGEST + 1)
		found("a long argument of python -c")
}

END { exit status }
