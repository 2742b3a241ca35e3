# shellcheck shell=bash
# bash completion for devmemctl. The words come from the program, and so from the daemon's table.

# Offers the files that start with $1, which may still have the user's backslashes, less the start
# $2 that bash will keep.
_devmemctl_files() {
	local typed name
	# shellcheck disable=SC2162
	IFS= read typed <<<"$1"
	while IFS= read -r name; do
		COMPREPLY+=("${name#"$2"}")
	done < <(compgen -f -- "$typed")
	((${#COMPREPLY[@]} == 0)) || compopt -o filenames 2>/dev/null
}

# Offers those of the lines $2 that start with $1, less the start $3 that bash will keep.
_devmemctl_words() {
	local word
	while IFS= read -r word; do
		[[ $word == "$1"* ]] || continue
		# Options wait for a dash, and a key's values for the key.
		[[ $word == -* && $1 != -* || $word == *=?* && $1 != *=* ]] && continue
		[[ $word == *= && $1 == *=* ]] || COMPREPLY+=("${word#"$3"}")
	done <<<"$2"
	[[ ${COMPREPLY[*]} == *= && ${#COMPREPLY[@]} == 1 ]] && compopt -o nospace 2>/dev/null
}

_devmemctl() {
	local program=${1/#\~/$HOME} piece=$2 line=${COMP_LINE:0:COMP_POINT}
	local word kept command='' previous='' words i
	COMPREPLY=()
	# bash breaks words at "=" and ":", so the whole one is taken from the line.
	kept=${line%"$piece"}
	kept=${kept##*[[:space:]\"\']}
	word=$kept$piece
	read -ra words <<<"${line%"$word"}"
	for ((i = 1; i < ${#words[@]}; i++)); do
		[[ -n $command || ${words[i]} == -* || $previous =~ ^(-[nd]|--(count|interval|color))$ ]] ||
			command=${words[i]}
		previous=${words[i]}
	done

	if [[ $word == --color=* ]]; then
		_devmemctl_words "$word" "$(printf -- '--color=%s\n' auto always never)" "$kept"
	elif [[ $previous =~ ^(-[nd]|--(count|interval|color))$ ]]; then
		:
	elif [[ $word == from=* || $word == --from=* ]]; then
		_devmemctl_files "${word#*=}" "${kept#*=}"
	elif [[ -z $command || $command == help ]]; then
		_devmemctl_words "$word" "$("$program" --complete 2>/dev/null)" "$kept"
	else
		# The first word after a verb is a path, and files come before arguments.
		[[ $word == -* ]] || _devmemctl_files "$word" "$kept"
		if [[ $word == -* || ($previous != "$command" && (-z $word || ${#COMPREPLY[@]} == 0)) ]]; then
			_devmemctl_words "$word" "$("$program" --complete "$command" 2>/dev/null)" "$kept"
		fi
	fi
	return 0
}

complete -F _devmemctl devmemctl
