// fmt as a static library. conda-forge has only the shared one, which needs a newer C++ library than a wheel
// may.

#include <fmt/format-inl.h>

namespace fmt::detail {

template locale_ref::locale_ref(const std::locale&);
template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template char decimal_point_impl<char>(locale_ref);
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template void vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);

} // namespace fmt::detail
