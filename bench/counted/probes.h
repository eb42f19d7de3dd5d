/* Counts what a library does, from outside it. The program must export its symbols (-rdynamic). */
#pragma once

/* By all threads since the start: the bytes through memcpy and memmove, and the work requests through post_send.
 * Copies under 1 KiB are of headers and descriptors, and do not count. */
long bytes_copied(void);
long work_requests(void);

/* Single-steps this thread between the two, on x86-64. Elsewhere it returns 0. Left out are the instructions of
 * the program, of libraries with `spared` in their paths, and of libibverbs and its providers with all that they call.
 * `slot` keeps the steps. */
enum { kSlots = 9 };
void start_stepping(int slot, const char* spared);
long stop_stepping(void);

/* Prints "step,side,call,object,address" for each instruction that was counted. */
void print_steps(int slot, const char* side, const char* call);
