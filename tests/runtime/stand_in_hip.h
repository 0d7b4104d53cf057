// A libamdhip64 for tests, written against the real header. It checks each call, and runs launches in the
// emulator. A misuse, or a leak, is reported on stderr.
//
// Device 0 is a whole gfx950, and device 1 a CPX partition of one. The default stream runs its work at once;
// any other only when something waits for it. Captures are invalidated by the same calls as in HIP 6.4.
//
//   STAND_IN_TARGET=gfx942   makes both devices that.
//   STAND_IN_FAIL=hipMalloc  makes each call of that function fail.
//   STAND_IN_FLIP=1          spoils the first byte of each copy to the host, each time differently.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/// How often a HIP function has been called.
__attribute__((visibility("default"))) long standInCalls(const char* function);
/// While on, loads and launches return at once, unchecked, so that the caller's own time can be measured.
__attribute__((visibility("default"))) void standInSkipWork(int on);

#ifdef __cplusplus
}
#endif
