// libuv, loaded at run time so that only workers that start apart need it.

#ifndef EPL_RUNTIME_WORKERS_UVLIBRARY_H
#define EPL_RUNTIME_WORKERS_UVLIBRARY_H

#include <uv.h>

namespace epl::runtime {

class UvLibrary {
public:
  UvLibrary();

private:
  void *symbol(const char *name) const;

  void *handle;

public:
// NOLINTBEGIN(bugprone-macro-parentheses): `member` is being declared.
#define EPL_UV_FUNCTION(member, name)                                          \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(symbol(#name))
  EPL_UV_FUNCTION(initLoop, uv_loop_init);
  EPL_UV_FUNCTION(closeLoop, uv_loop_close);
  EPL_UV_FUNCTION(run, uv_run);
  EPL_UV_FUNCTION(describeError, uv_strerror);
  EPL_UV_FUNCTION(initTcp, uv_tcp_init);
  EPL_UV_FUNCTION(bind, uv_tcp_bind);
  EPL_UV_FUNCTION(listen, uv_listen);
  EPL_UV_FUNCTION(accept, uv_accept);
  EPL_UV_FUNCTION(connect, uv_tcp_connect);
  EPL_UV_FUNCTION(noDelay, uv_tcp_nodelay);
  EPL_UV_FUNCTION(localAddress, uv_tcp_getsockname);
  EPL_UV_FUNCTION(startReading, uv_read_start);
  EPL_UV_FUNCTION(write, uv_write);
  EPL_UV_FUNCTION(descriptorOf, uv_fileno);
  EPL_UV_FUNCTION(close, uv_close);
#undef EPL_UV_FUNCTION
  // NOLINTEND(bugprone-macro-parentheses)
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_WORKERS_UVLIBRARY_H
