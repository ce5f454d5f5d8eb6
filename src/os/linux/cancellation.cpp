#include "os/cancellation.hpp"

#include <pthread.h>

namespace verbena::os {

void cancellation_point() { pthread_testcancel(); }

NoCancellation::NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
NoCancellation::~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

}  // namespace verbena::os
