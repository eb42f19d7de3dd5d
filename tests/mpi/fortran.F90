! Collectives through the binding that -DF77, -DF90 or -DF08 picks. With an argument, only those of "semantics like_fortran".
#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
#define EXPECT(condition) if (.not. (condition)) call fail(__LINE__)
#define WORLD MPI_COMM_WORLD

module support
#if defined(F08)
  use mpi_f08
#elif defined(F90)
  use mpi
#endif
  implicit none
#ifdef F77
  include 'mpif.h'
#endif
  integer :: me, ranks, e

contains

  subroutine fail(line)
    integer, intent(in) :: line
    print *, 'rank', me, 'failed at line', line
    call MPI_Abort(WORLD, 1, e)
  end subroutine

  ! Writes one number's decimal digits after the other's, which does not commute.
#ifdef F08
  subroutine join(in_address, inout_address, count, datatype)
    use iso_c_binding, only: c_ptr, c_f_pointer
    type(c_ptr), value :: in_address, inout_address
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: in(:), inout(:)
    call c_f_pointer(in_address, in, [count])
    call c_f_pointer(inout_address, inout, [count])
#else
  subroutine join(in, inout, count, datatype)
    integer :: count, datatype, in(count), inout(count)
#endif
    EXPECT(datatype == MPI_INTEGER)
    inout = in * 10**(1 + int(log10(real(inout)))) + inout
  end subroutine

  subroutine like_c()
    integer :: number
    double precision :: total
    HANDLE(MPI_Comm) :: copy
    HANDLE(MPI_Request) :: request
    call MPI_Barrier(WORLD, e)
    number = me + 7
    call MPI_Bcast(number, 1, MPI_INTEGER, 0, WORLD, e)
    call MPI_Comm_dup(WORLD, copy, e)
    total = me + 1
    call MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, copy, request, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    call MPI_Comm_free(copy, e)
    EXPECT(number == 7 .and. total == ranks * (ranks + 1) / 2)
  end subroutine

  subroutine reductions()
    integer :: digits(2), k, before
    logical :: flags(2), result(2)
    complex(kind(1d0)) :: z
    double precision :: pair(2)
    HANDLE(MPI_Op) :: op
    HANDLE(MPI_Datatype) :: precise
    flags = [me == 0, .true.]
    call MPI_Allreduce(flags, result, 2, MPI_LOGICAL, MPI_LAND, WORLD, e)
    EXPECT(.not. result(1) .and. result(2))
    call MPI_Allreduce(flags, result, 2, MPI_LOGICAL, MPI_LXOR, WORLD, e)
    EXPECT(result(1) .and. (result(2) .eqv. mod(ranks, 2) == 1))
    z = (0, 1)
    call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_DOUBLE_COMPLEX, MPI_PROD, WORLD, e)
    EXPECT(z == (0, 1)**ranks)
    pair = [-me, me + 10]
    call MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, WORLD, e)
    EXPECT(all(pair == [1 - ranks, ranks + 9]))
    call MPI_Type_create_f90_real(15, 300, precise, e)
    call MPI_Allreduce(MPI_IN_PLACE, pair, 2, precise, MPI_SUM, WORLD, e)
    EXPECT(pair(2) == ranks * (ranks + 9))
    call MPI_Op_create(join, .false., op, e)
    digits = [me + 1, 9 - me]
    call MPI_Scan(MPI_IN_PLACE, digits, 2, MPI_INTEGER, op, WORLD, e)
    call MPI_Op_free(op, e)
    EXPECT(digits(1) == sum([((k + 1) * 10**(me - k), k=0, me)]))
    call MPI_Exscan(me + 1, before, 1, MPI_INTEGER, MPI_SUM, WORLD, e)
    EXPECT(me == 0 .or. before == me * (me + 1) / 2)
  end subroutine

  subroutine sections_and_bottom()
    integer :: grid(3, 4), k, ones(1)
    integer, volatile :: far
    integer(MPI_ADDRESS_KIND) :: address(1)
    HANDLE(MPI_Datatype) :: absolute
    grid = me + 1
    call MPI_Bcast(grid(2, :), 4, MPI_INTEGER, 1, WORLD, e)
    EXPECT(all(grid(2, :) == 2) .and. all(grid(1:3:2, :) == me + 1))
    call MPI_Allgather(me, 1, MPI_INTEGER, grid(:, 4), 1, MPI_INTEGER, WORLD, e)
    EXPECT(all(grid(1:ranks, 4) == [(k, k=0, ranks - 1)]))
    far = me + 40
    ones = 1
    call MPI_Get_address(far, address(1), e)
    call MPI_Type_create_hindexed(1, ones, address, MPI_INTEGER, absolute, e)
    call MPI_Type_commit(absolute, e)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, WORLD, e)
    call MPI_Type_free(absolute, e)
    EXPECT(far == 41)
  end subroutine

  subroutine requests()
    integer, asynchronous :: in(ranks), out(ranks), got
    integer :: ones(ranks), starts(ranks), k, turn
    HANDLE(MPI_Datatype) :: types(ranks)
    HANDLE(MPI_Request) :: pending(3)
    in = [(10 * me + k, k=0, ranks - 1)]
    ones = 1
    starts = [(4 * k, k=0, ranks - 1)]
    types = MPI_INTEGER
    call MPI_Irecv(got, 1, MPI_INTEGER, mod(me + 1, ranks), 0, WORLD, pending(1), e)
    call MPI_Ialltoallw(in, ones, starts, types, out, ones, starts, types, WORLD, pending(2), e)
    call MPI_Isend(me, 1, MPI_INTEGER, mod(me + ranks - 1, ranks), 0, WORLD, pending(3), e)
    call MPI_Waitall(3, pending, MPI_STATUSES_IGNORE, e)
    EXPECT(all(out == [(10 * k + me, k=0, ranks - 1)]) .and. got == mod(me + 1, ranks))
    EXPECT(pending(2) == MPI_REQUEST_NULL)
#ifdef PERSISTENT
    do turn = 1, 2
      call MPI_Alltoallw_init(in, ones, starts, types, out, ones, starts, types, WORLD, MPI_INFO_NULL, pending(1), e)
      in = in + 1
      call MPI_Start(pending(1), e)
      call MPI_Wait(pending(1), MPI_STATUS_IGNORE, e)
      call MPI_Request_free(pending(1), e)
      EXPECT(all(out == [(10 * k + me + turn, k=0, ranks - 1)]))
    end do
#endif
  end subroutine

end module

program collectives
  use support
  call MPI_Init(e)
  call MPI_Comm_rank(WORLD, me, e)
  call MPI_Comm_size(WORLD, ranks, e)
  EXPECT(ranks == 2 .or. ranks == 3)
  call like_c()
  if (command_argument_count() == 0) then
    call reductions()
    call sections_and_bottom()
    call requests()
  end if
  call MPI_Finalize(e)
end program
