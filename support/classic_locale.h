#pragma once

#include <clocale>

namespace samebits {

/// While it lives, the C library prints, parses and classifies on this thread as in the "C" locale, whatever
/// the host has set. That covers LLVM and every other library beneath us, but not C++ streams.
class ClassicLocale {
public:
  ClassicLocale() {
    static const locale_t classic = newlocale(LC_ALL_MASK, "C", nullptr);
    previous = uselocale(classic);
  }
  ~ClassicLocale() { uselocale(previous); }
  ClassicLocale(const ClassicLocale&) = delete;
  ClassicLocale& operator=(const ClassicLocale&) = delete;

private:
  locale_t previous;
};

} // namespace samebits
