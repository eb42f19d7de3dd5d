/* An MPI of one rank that Tutti cannot know, as a library; with -DPROGRAM, a program that uses it. */
int MPI_Init(int* argc, char*** argv);
int MPI_Allreduce(const int* in, int* out, int count, int type, int op, int comm);

#ifdef PROGRAM
int main(int argc, char** argv) {
  const int in = 5;
  int out = 0;
  return MPI_Init(&argc, &argv) || MPI_Allreduce(&in, &out, 1, 2, 3, 4) || out != 5 + 1234;
}
#else
int MPI_Init(int* argc, char*** argv) { return !argc || !argv; }
int MPI_Allreduce(const int* in, int* out, int count, int type, int op, int comm) {
  *out = *in + count * 1000 + type * 100 + op * 10 + comm;
  return 0;
}
#endif
