#include "device/own_process.hpp"

#include "device/hazard_guard.hpp"

namespace verbena::device {

Result<OwnProcess> OwnProcess::join(const config::Settings& settings) {
  VERBENA_TRY_LET(notifier_client, os::NotifierClient::create());
  VERBENA_TRY_LET(notifier, os::Notifier::create());
  VERBENA_TRY_LET(session, fabric::Session::join(settings));
  if (settings.is_shared()) {
    VERBENA_TRY_LET(lent, os::NotifierClient::create());
    VERBENA_TRY(session->share_file(shm::kNotifierClientNumber, std::move(lent).release(), /*is_spare=*/false));
  }
  VERBENA_TRY_LET(file, os::duplicate(session->process_file()));
  OwnProcess process{std::move(notifier)};
  process.session_ = std::move(session);
  process.notifier_client_ = std::make_unique<os::NotifierClient>(std::move(notifier_client));
  VERBENA_TRY_LET(view, shm::ProcessView::open(std::move(file), *process.notifier_client_));
  process.view_ = view;
  process.tables_ = &view->tables();
  view->tables().service_notifier = process.service_notifier_.address();
  for (const std::uint32_t slot : {0U, shm::kSlotCount - 1})
    register_accessor(view->tables(), slot, view->presence(), process.service_notifier_.address());
  return process;
}

Result<std::shared_ptr<shm::ProcessView>> OwnProcess::open_view(os::Fd process_file) const {
  VERBENA_TRY_LET(view, shm::ProcessView::open(std::move(process_file), *notifier_client_));
  const std::uint64_t network = view->presence().network_namespace;
  if (!settings().is_shared() || (network != 0 && network == session_->presence().network_namespace)) return view;
  auto client = session_->open_shared_file(view->presence().id, shm::kNotifierClientNumber);
  if (!client && client.error().code() == ENOENT) return Error{EAGAIN, "the process has not opened the device yet"};
  VERBENA_TRY(client);
  view->borrow_notifier_client(std::move(*client));
  return view;
}

}  // namespace verbena::device
