// Preloaded into the mpirun of a local job. Open MPI 5 listens on every network
// interface even then, and has no setting against it, so this turns the
// wildcard address into the loopback address.

#include <netinet/in.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t length) {
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
  if (length >= sizeof(v4) && address->sa_family == AF_INET) {
    memcpy(&v4, address, sizeof(v4));
    if (v4.sin_addr.s_addr == htonl(INADDR_ANY))
      v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return (int)syscall(SYS_bind, socket, &v4, sizeof(v4));
  }
  if (length >= sizeof(v6) && address->sa_family == AF_INET6) {
    memcpy(&v6, address, sizeof(v6));
    if (IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr))
      v6.sin6_addr = in6addr_loopback;
    return (int)syscall(SYS_bind, socket, &v6, sizeof(v6));
  }
  return (int)syscall(SYS_bind, socket, address, length);
}
