// What the stand-in HIP runtime offers beyond HIP.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/// How often a HIP function has been called.
__attribute__((visibility("default"))) long standInCalls(const char* function);
__attribute__((visibility("default"))) void* standInLastStream(void);
/// From now on loads and launches return at once, unchecked, so that the caller's own time can be measured.
__attribute__((visibility("default"))) void standInSkipWork(void);

#ifdef __cplusplus
}
#endif
