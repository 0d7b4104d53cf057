// A libcuda that only tells its version.

extern "C" __attribute__((visibility("default"))) int cuDriverGetVersion(int* version) {
  *version = 12040;
  return 0;
}
