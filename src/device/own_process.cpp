#include "device/own_process.hpp"

#include "device/hazard_guard.hpp"

namespace verbena::device {

Result<OwnProcess> OwnProcess::join(const config::Settings& settings) {
  VERBENA_TRY_LET(notifier_client, os::NotifierClient::create());
  VERBENA_TRY_LET(notifier, os::Notifier::create());
  VERBENA_TRY_LET(session, fabric::Session::join(settings));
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

}  // namespace verbena::device
