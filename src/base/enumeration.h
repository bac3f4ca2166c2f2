/* An enumeration whose names Lua needs is one list, a macro that applies its argument to each entry:
 * X(ENUMERATOR, "name"). These are the arguments. */
#pragma once

#define AS_ENUMERATOR(enumerator, ...) enumerator,

/* Expands a list to one string, in which a space follows each name. */
#define AS_WORD(enumerator, name) name " "
