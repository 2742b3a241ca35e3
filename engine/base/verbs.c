/* The tables of dm/verbs.h. The clients link this too, so it calls nothing but libc. */
#include <dm/verbs.h>

#define KEY(id, member, ...) [DM_KEY_##id] = { .name = __VA_ARGS__ },
#define TERM(name, ...) [DM_TERM_##name] = { #name, { __VA_ARGS__ } },
#define VERB(of_kind, word, text, bits, ...) { .kind = of_kind, word, text, bits, { __VA_ARGS__ } },
#define ACT(function, ...) VERB(DM_VERB_ACT, __VA_ARGS__)
#define MAKE(function, ...) VERB(DM_VERB_MAKE, __VA_ARGS__)
#define EDIT(function, ...) VERB(DM_VERB_EDIT, __VA_ARGS__)
#define MARK(function, ...) VERB(DM_VERB_MARK, __VA_ARGS__)

const struct dm_key dm_keys[] = { DM_KEYS(KEY) };
const struct dm_term dm_terms[] = { DM_TERMS(TERM) };
const struct dm_verb dm_verbs[] = { DM_VERBS(ACT, MAKE, EDIT, MARK){ 0 } };

const struct dm_verb *dm_verb_find(const char *name)
{
	for (const struct dm_verb *verb = dm_verbs; verb->name; verb++)
		if (!strcasecmp(name, verb->name))
			return verb;
	return NULL;
}

unsigned dm_verb_find_key(const struct dm_verb *verb, const char *word)
{
	size_t length = strcspn(word, "=");

	for (unsigned id = DM_NO_KEY + 1; id < DM_KEYS_END; id++) {
		if (strncasecmp(word, dm_keys[id].name, length) != 0 || dm_keys[id].name[length])
			continue;
		for (const unsigned *argument = verb->arguments; *argument; argument++)
			if (DM_ARGUMENT_ID(*argument) == id ||
			    DM_ARGUMENT_ID(*argument) == dm_keys[id].term)
				return id;
	}
	return DM_NO_KEY;
}

struct dm_syntax dm_verb_syntax(const struct dm_verb *verb)
{
	struct dm_syntax syntax = { "" };

	if (!(verb->flags & DM_TAKES_NO_PATH))
		strcpy(syntax.text, verb->flags & DM_ON_JOBS ? "[PATH]" : "PATH");
	for (const unsigned *argument = verb->arguments; *argument; argument++) {
		unsigned id = DM_ARGUMENT_ID(*argument);
		const char *value = id < DM_KEYS_END ? dm_keys[id].placeholder : NULL;
		size_t used = strlen(syntax.text);

		if (!(*argument & DM_NOT_IN_HELP))
			snprintf(syntax.text + used, sizeof(syntax.text) - used,
				 *argument & DM_OPTIONAL ? "%s[%s%s%s]" : "%s%s%s%s",
				 used ? " " : "",
				 id < DM_KEYS_END ? dm_keys[id].name : dm_terms[id].name,
				 value ? "=" : "", value ?: "");
	}
	return syntax;
}

void dm_print_quoted(FILE *out, const char *text)
{
	if (*text && !strpbrk(text, " \t\r\n\v\f'\"\\#")) {
		fputs(text, out);
		return;
	}
	fputc('\'', out);
	for (; *text; text++) {
		if (*text == '\'')
			fputs("'\\'", out);
		fputc(*text, out);
	}
	fputc('\'', out);
}
