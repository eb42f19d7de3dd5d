/* What the front and the back end share: where each replaced function leads.
 *
 * Every parameter of these functions is an integer or a pointer in every MPI, and so travels in one word. The front
 * therefore passes words on without knowing the MPI, and the back end narrows those that it reads. */
#pragma once

#include <stdint.h>

typedef uintptr_t Word;

enum {
#define CALL(name, ...) ROUTE_##name,
#include "lib/mpi/preload/abi/calls.def"
  ROUTES
};

/* Whose PMPI_ calls are taken: only those of MPI's Fortran bindings, or anyone's. The latter is for the calls that must
 * know of Tutti's requests, even beneath a profiler or through the handle of MPI's library. */
enum { FROM_PROGRAM, FROM_ANYONE };

typedef struct Route {
  void* taken;   /* the back end's function, or NULL */
  void* beneath; /* the same, for the PMPI_ name */
  void* next;    /* the MPI_ function that the preload hides */
  void* host;    /* the PMPI_ function */
} Route;

typedef struct Front {
  int route_count;
  Route* routes;
  void* (*find)(const char* symbol); /* outside the preload, or NULL */
  void* (*find_next)(int route);     /* fills in that route's `next`, or ends the process */
  void* (*find_host)(int route);     /* the same for its `host` */
  int open_mpi;                      /* or else it has MPICH's binary interface */
  int sees_every_wait;               /* MPI's library leads to the front for the calls that are FROM_ANYONE */
} Front;

/* The back end's only export, called once MPI_Init has returned. */
typedef void StartBackEnd(const Front* front);
#define START_BACK_END "tutti_pmpi_start"

/* EACH(F, a, b) is F(a), F(b). */
#define EACH(F, ...) EACH_OF(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)(F, __VA_ARGS__)
#define EACH_OF(a, b, c, d, e, f, g, h, i, j, k, l, count, ...) EACH_##count
#define EACH_1(F, x) F(x)
#define EACH_2(F, x, ...) F(x), EACH_1(F, __VA_ARGS__)
#define EACH_3(F, x, ...) F(x), EACH_2(F, __VA_ARGS__)
#define EACH_4(F, x, ...) F(x), EACH_3(F, __VA_ARGS__)
#define EACH_5(F, x, ...) F(x), EACH_4(F, __VA_ARGS__)
#define EACH_6(F, x, ...) F(x), EACH_5(F, __VA_ARGS__)
#define EACH_7(F, x, ...) F(x), EACH_6(F, __VA_ARGS__)
#define EACH_8(F, x, ...) F(x), EACH_7(F, __VA_ARGS__)
#define EACH_9(F, x, ...) F(x), EACH_8(F, __VA_ARGS__)
#define EACH_10(F, x, ...) F(x), EACH_9(F, __VA_ARGS__)
#define EACH_11(F, x, ...) F(x), EACH_10(F, __VA_ARGS__)
#define EACH_12(F, x, ...) F(x), EACH_11(F, __VA_ARGS__)
