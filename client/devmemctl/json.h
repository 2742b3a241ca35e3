/* Writes JSON to standard output, one line for each document. `key` is NULL outside an object. */
#pragma once

#include "text.h"

void json_open(const char *key, char bracket);
void json_close(char bracket);

/* NULL gives null. A byte that is not UTF-8 becomes the four characters \xNN. */
void json_string(const char *key, const char *text);
void json_number(const char *key, uint64_t number);
void json_real(const char *key, double number);
void json_bool(const char *key, bool value);

/* "ok"; and for a -errno, "errno" with its name and "error" with the sentence. */
void json_outcome(int result, const char *sentence);
