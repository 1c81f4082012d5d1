// Open MPI, loaded at run time so that a one-rank program runs without it.

#ifndef EPL_RUNTIME_COLLECTIVES_MPILIBRARY_H
#define EPL_RUNTIME_COLLECTIVES_MPILIBRARY_H

#include "Collectives/JobMessenger.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#ifndef OPEN_MPI
#error "The runtime needs the mpi.h of Open MPI"
#endif

namespace epl::runtime {

/// A folder of the Open MPI that `--bundle` put beside the executable, if it is
/// there. Sets the variables that let it run from that place.
std::optional<std::string> adoptBundledMpi(const char *part);

class MpiLibrary {
public:
  /// Prefers the installation that the runtime was built with.
  MpiLibrary();

  /// Fails, naming the action, unless `code` is MPI_SUCCESS.
  void check(int code, const char *action) const;
  /// The same for a transfer, which fails when another rank is lost.
  void checkTransfer(int code) const;

private:
  void *symbol(const char *name) const;

  void *handle;

public:
// NOLINTBEGIN(bugprone-macro-parentheses): `member` is being declared.
#define EPL_MPI_FUNCTION(member, name)                                         \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(symbol(#name))
  EPL_MPI_FUNCTION(initThread, MPI_Init_thread);
  EPL_MPI_FUNCTION(finalize, MPI_Finalize);
  EPL_MPI_FUNCTION(errorString, MPI_Error_string);
  EPL_MPI_FUNCTION(setErrorHandler, MPI_Comm_set_errhandler);
  EPL_MPI_FUNCTION(commRank, MPI_Comm_rank);
  EPL_MPI_FUNCTION(commSize, MPI_Comm_size);
  EPL_MPI_FUNCTION(commSplit, MPI_Comm_split);
  EPL_MPI_FUNCTION(commSplitType, MPI_Comm_split_type);
  EPL_MPI_FUNCTION(allGather, MPI_Allgather);
  EPL_MPI_FUNCTION(allReduce, MPI_Allreduce);
  EPL_MPI_FUNCTION(startSynchronousSend, MPI_Issend);
  EPL_MPI_FUNCTION(startSend, MPI_Isend);
  EPL_MPI_FUNCTION(startReceive, MPI_Irecv);
  EPL_MPI_FUNCTION(receive, MPI_Recv);
  EPL_MPI_FUNCTION(freeRequest, MPI_Request_free);
  EPL_MPI_FUNCTION(probe, MPI_Iprobe);
  EPL_MPI_FUNCTION(testSome, MPI_Testsome);
  EPL_MPI_FUNCTION(allocateShared, MPI_Win_allocate_shared);
  EPL_MPI_FUNCTION(queryShared, MPI_Win_shared_query);
  EPL_MPI_FUNCTION(freeWindow, MPI_Win_free);
#undef EPL_MPI_FUNCTION

  // In mpi.h each of these constants is the address of a global.
#define EPL_MPI_CONSTANT(Type, member, name)                                   \
  Type member = static_cast<Type>(symbol(#name))
  EPL_MPI_CONSTANT(MPI_Comm, world, ompi_mpi_comm_world);
  EPL_MPI_CONSTANT(MPI_Comm, self, ompi_mpi_comm_self);
  EPL_MPI_CONSTANT(MPI_Request, noRequest, ompi_request_null);
  EPL_MPI_CONSTANT(MPI_Info, noInfo, ompi_mpi_info_null);
  EPL_MPI_CONSTANT(MPI_Errhandler, errorsReturn, ompi_mpi_errors_return);
  EPL_MPI_CONSTANT(MPI_Datatype, u8, ompi_mpi_uint8_t);
  EPL_MPI_CONSTANT(MPI_Datatype, i32, ompi_mpi_int32_t);
  EPL_MPI_CONSTANT(MPI_Op, min, ompi_mpi_op_min);
#undef EPL_MPI_CONSTANT
  // NOLINTEND(bugprone-macro-parentheses)
};

/// All ranks call it together.
std::unique_ptr<JobMessenger> createMpiMessenger(const MpiLibrary &mpi);

} // namespace epl::runtime

#endif // EPL_RUNTIME_COLLECTIVES_MPILIBRARY_H
