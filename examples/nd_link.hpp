// One NetworkDirect connection with registered memory: what nd_ping_pong and nd_copy share.
#pragma once

#include <netdb.h>
#include <poll.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>
#include <verbena/nd.hpp>

using verbena::nd::Ptr;

[[noreturn]] inline void fail(const char* what, const char* why) {
  std::fprintf(stderr, "%s: %s\n", what, why);
  std::_Exit(1);
}

inline void check(HRESULT status, const char* what) {
  if (status == ND_SUCCESS) return;
  std::fprintf(stderr, "%s: status 0x%08X\n", what, static_cast<unsigned>(status));
  std::_Exit(1);
}

class Link {
 public:
  static constexpr SIZE_T kDepth = 16;

  // `host` and `port` are the listener's. Receives can be posted as soon as this returns.
  Link(const char* host, const char* port, SIZE_T memory_size) : memory_(memory_size) {
    const addrinfo numeric{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    if (const int code = getaddrinfo(host, port, &numeric, &listener_); code != 0) fail(host, gai_strerror(code));
    open_adapter();
    check(adapter->RegisterMemory(memory(), memory_size, &step_, &region), "RegisterMemory");
    check(adapter->CreateCompletionQueue(2 * kDepth, queue_.put()), "CreateCompletionQueue");
    check(adapter->CreateConnector(connector_.put()), "CreateConnector");
    check(connector_->CreateEndpoint(queue_.get(), queue_.get(), kDepth, kDepth, 1, 1, 4, 4, nullptr, endpoint.put()),
          "CreateEndpoint");
  }

  ~Link() {
    check(wait(connector_->Disconnect(&step_)), "Disconnect");
    check(adapter->DeregisterMemory(region, &step_), "DeregisterMemory");
    queue_->CancelOverlappedRequests();  // No OVERLAPPED may go while it is pending.
    freeaddrinfo(listener_);
  }

  void accept() {
    Ptr<INDListen> listen;
    USHORT port = reinterpret_cast<sockaddr_in*>(listener_->ai_addr)->sin_port;  // IPv6 has it in the same place.
    check(adapter->Listen(1, IPPROTO_TCP, port, &port, listen.put()), "Listen");
    std::printf("listening on port %d\n", ntohs(port));
    std::fflush(stdout);
    check(wait(listen->GetConnectionRequest(connector_.get(), &step_)), "GetConnectionRequest");
    check(wait(connector_->Accept(endpoint.get(), nullptr, 0, &step_)), "Accept");
    connector_->NotifyDisconnect(&parting_);
  }

  void connect() {
    check(wait(connector_->Connect(endpoint.get(), listener_->ai_addr, listener_->ai_addrlen, IPPROTO_TCP, 0, nullptr,
                                   0, &step_)),
          "Connect");
    check(wait(connector_->CompleteConnect(&step_)), "CompleteConnect");
    connector_->NotifyDisconnect(&parting_);
  }

  // Sleeps until a request has succeeded. Null if the peer has gone.
  ND_RESULT* next_result() {
    for (bool has_peer = true;; has_peer = sleep()) {
      ND_RESULT* result = nullptr;
      if (queue_->GetResults(&result, 1) == 1) check(result->Status, "a request");
      if (result != nullptr || !has_peer) return result;
    }
  }

  char* memory() { return memory_.data(); }

  Ptr<INDAdapter> adapter;
  Ptr<INDEndpoint> endpoint;
  ND_MR_HANDLE region = nullptr;

 private:
  // The adapter that has the listener's address, or else the first with one of its family.
  void open_adapter() {
    Ptr<IClassFactory> factory;
    Ptr<INDProvider> provider;
    check(DllGetClassObject(CLSID{}, IID_IClassFactory, factory.put_void()), "DllGetClassObject");
    check(factory->CreateInstance(nullptr, IID_INDProvider, provider.put_void()), "CreateInstance");

    std::vector<char> room;
    SIZE_T size = 0;
    HRESULT status = ND_BUFFER_OVERFLOW;
    while (status == ND_BUFFER_OVERFLOW) {
      room.resize(size);
      status = provider->QueryAddressList(reinterpret_cast<SOCKET_ADDRESS_LIST*>(room.data()), &size);
    }
    check(status, "QueryAddressList");

    const auto& list = *reinterpret_cast<SOCKET_ADDRESS_LIST*>(room.data());
    const SOCKET_ADDRESS* chosen = nullptr;
    for (const SOCKET_ADDRESS* entry = list.Address; entry != list.Address + list.iAddressCount; ++entry) {
      if (entry->lpSockaddr->sa_family != listener_->ai_family) continue;
      constexpr int kFamilyAndPort = 4;
      const bool is_same = std::memcmp(reinterpret_cast<char*>(entry->lpSockaddr) + kFamilyAndPort,
                                       reinterpret_cast<char*>(listener_->ai_addr) + kFamilyAndPort,
                                       listener_->ai_addrlen - kFamilyAndPort) == 0;
      if (chosen == nullptr || is_same) chosen = entry;
    }
    if (chosen == nullptr) fail("QueryAddressList", "no adapter has an address of that family");
    check(provider->OpenAdapter(chosen->lpSockaddr, chosen->iSockaddrLength, adapter.put()), "OpenAdapter");
  }

  HRESULT wait(HRESULT started) {
    return started == ND_PENDING ? adapter->GetOverlappedResult(&step_, nullptr, TRUE) : started;
  }
  bool is_pending(OVERLAPPED& overlapped) {
    return adapter->GetOverlappedResult(&overlapped, nullptr, FALSE) == ND_PENDING;
  }

  // Waits for two things at once, on the adapter's file handle. False if the peer has disconnected.
  bool sleep() {
    if (!is_pending(arrival_)) queue_->Notify(ND_CQ_NOTIFY_ANY, &arrival_);
    pollfd handle{adapter->GetFileHandle(), POLLIN};
    while (is_pending(arrival_) && is_pending(parting_)) poll(&handle, 1, -1);
    return is_pending(parting_);
  }

  addrinfo* listener_ = nullptr;
  std::vector<char> memory_;
  OVERLAPPED step_{}, arrival_{}, parting_{};
  Ptr<INDCompletionQueue> queue_;
  Ptr<INDConnector> connector_;
};
