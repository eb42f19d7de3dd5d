/* Stands in for memcpy, memmove and ibv_open_device, in every library of the process. */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#include "probes.h"

typedef void* Copy(void*, const void*, size_t);
typedef int Post(struct ibv_qp*, struct ibv_send_wr*, struct ibv_send_wr**);

enum { kMostContexts = 1024, kLeastCopy = 1024 };
static struct {
  struct ibv_context* context;
  Post* post;
} opened[kMostContexts];
static long contexts, copied, requests;

long bytes_copied(void) { return __atomic_load_n(&copied, __ATOMIC_RELAXED); }
long work_requests(void) { return __atomic_load_n(&requests, __ATOMIC_RELAXED); }

void* memmove(void* to, const void* from, size_t bytes) {
  static Copy* next;
  if (!next) next = (Copy*)dlsym(RTLD_NEXT, "memmove");
  if (bytes >= kLeastCopy) __atomic_add_fetch(&copied, (long)bytes, __ATOMIC_RELAXED);
  return next(to, from, bytes);
}
void* memcpy(void* to, const void* from, size_t bytes) __attribute__((alias("memmove")));

static int post_send(struct ibv_qp* pair, struct ibv_send_wr* first, struct ibv_send_wr** refused) {
  for (const struct ibv_send_wr* one = first; one; one = one->next) __atomic_add_fetch(&requests, 1, __ATOMIC_RELAXED);
  long index = __atomic_load_n(&contexts, __ATOMIC_RELAXED) - 1;
  while (opened[index].context != pair->context) --index; /* the newest first, as a closed one's address may recur */
  return opened[index].post(pair, first, refused);
}

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  void* const next = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_open_device");
  struct ibv_context* const context = ((__typeof__(&ibv_open_device))next)(device);
  if (!context) return NULL;
  const long index = __atomic_fetch_add(&contexts, 1, __ATOMIC_RELAXED);
  if (index >= kMostContexts) abort();
  opened[index].context = context;
  opened[index].post = context->ops.post_send;
  context->ops.post_send = post_send;
  return context;
}
