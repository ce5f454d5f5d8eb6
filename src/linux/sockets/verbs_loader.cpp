// Every child process loads the switch, and few move a connection. So the verbs are loaded when first needed, under
// their usual names: Verbena's or the system's, whichever the dynamic linker finds. The switch calls them through
// stubs.
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include "linux/sockets/settings.hpp"
#include "linux/sockets/signal_calls.hpp"
#include "linux/stream/embedder.hpp"
#include "os/descriptor_keeper.hpp"
#include "report/report.hpp"

// clang-format off
#define VERBENA_VERBS(X) \
  X(ibv_pd*, ibv_alloc_pd, (ibv_context* a), (a)) \
  X(int, ibv_dealloc_pd, (ibv_pd* a), (a)) \
  X(ibv_comp_channel*, ibv_create_comp_channel, (ibv_context* a), (a)) \
  X(int, ibv_destroy_comp_channel, (ibv_comp_channel* a), (a)) \
  X(ibv_cq*, ibv_create_cq, (ibv_context* a, int b, void* c, ibv_comp_channel* d, int e), (a, b, c, d, e)) \
  X(int, ibv_destroy_cq, (ibv_cq* a), (a)) \
  X(int, ibv_resize_cq, (ibv_cq* a, int b), (a, b)) \
  X(int, ibv_get_cq_event, (ibv_comp_channel* a, ibv_cq** b, void** c), (a, b, c)) \
  X(void, ibv_ack_cq_events, (ibv_cq* a, unsigned b), (a, b)) \
  X(ibv_mr*, ibv_reg_mr, (ibv_pd* a, void* b, size_t c, int d), (a, b, c, d)) \
  X(int, ibv_dereg_mr, (ibv_mr* a), (a)) \
  X(int, ibv_modify_qp, (ibv_qp* a, ibv_qp_attr* b, int c), (a, b, c)) \
  X(ssize_t, _ibv_query_gid_table, (ibv_context* a, ibv_gid_entry* b, size_t c, uint32_t d, size_t e), (a, b, c, d, e)) \
  X(ibv_context**, rdma_get_devices, (int* a), (a)) \
  X(void, rdma_free_devices, (ibv_context** a), (a)) \
  X(rdma_event_channel*, rdma_create_event_channel, (), ()) \
  X(void, rdma_destroy_event_channel, (rdma_event_channel* a), (a)) \
  X(int, rdma_get_cm_event, (rdma_event_channel* a, rdma_cm_event** b), (a, b)) \
  X(int, rdma_ack_cm_event, (rdma_cm_event* a), (a)) \
  X(int, rdma_create_id, (rdma_event_channel* a, rdma_cm_id** b, void* c, rdma_port_space d), (a, b, c, d)) \
  X(int, rdma_destroy_id, (rdma_cm_id* a), (a)) \
  X(int, rdma_set_option, (rdma_cm_id* a, int b, int c, void* d, size_t e), (a, b, c, d, e)) \
  X(int, rdma_bind_addr, (rdma_cm_id* a, sockaddr* b), (a, b)) \
  X(int, rdma_listen, (rdma_cm_id* a, int b), (a, b)) \
  X(int, rdma_resolve_addr, (rdma_cm_id* a, sockaddr* b, sockaddr* c, int d), (a, b, c, d)) \
  X(int, rdma_resolve_route, (rdma_cm_id* a, int b), (a, b)) \
  X(int, rdma_create_qp, (rdma_cm_id* a, ibv_pd* b, ibv_qp_init_attr* c), (a, b, c)) \
  X(void, rdma_destroy_qp, (rdma_cm_id* a), (a)) \
  X(int, rdma_connect, (rdma_cm_id* a, rdma_conn_param* b), (a, b)) \
  X(int, rdma_accept, (rdma_cm_id* a, rdma_conn_param* b), (a, b)) \
  X(int, rdma_reject, (rdma_cm_id* a, const void* b, uint8_t c), (a, b, c))
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses)
#define VERBENA_STUB(type, name, parameters, arguments) \
  static type(*loaded_##name) parameters;               \
  type(name) parameters { return loaded_##name arguments; }
#define VERBENA_LOOK_UP(type, name, parameters, arguments)                     \
  loaded_##name = reinterpret_cast<type(*) parameters>(dlsym(library, #name)); \
  if (loaded_##name == nullptr) return refuse_library();
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {
VERBENA_VERBS(VERBENA_STUB)
}

// Only Verbena's librdmacm has it. The system's keeps its devices open.
static void (*loaded_close_devices)();

void verbena::stream::embedder::close_devices() {
  if (loaded_close_devices != nullptr) loaded_close_devices();
}

bool verbena::stream::embedder::load_verbs() {
  static bool is_loaded = false;
  if (is_loaded) return true;
  const Opening opening;
  const auto refuse_library = [] {
    report("stays-on-tcp", Error{0, "sockets stay on TCP"}, Error{ENOENT, "{}", std::string_view{dlerror()}});
    return false;
  };
  const bool program_has_verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  void* library = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL);  // It brings libibverbs.so.1 along.
  if (library == nullptr) return refuse_library();
  VERBENA_VERBS(VERBENA_LOOK_UP)
  if (!program_has_verbs) sockets::note_device_is_own();
  loaded_close_devices = reinterpret_cast<void (*)()>(dlsym(library, "verbena_close_devices"));
  sockets::begin_catching_faults();
  return is_loaded = true;
}
