// The matrix instruction of four warps. PTX wants each accumulator register named, for every width.
#define SB_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SB_SIXTEEN(i) SB_FOUR(i), SB_FOUR(i + 4), SB_FOUR(i + 8), SB_FOUR(i + 12)
#define SB_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define SB_NAMES_64 SB_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SB_NAMES_96 SB_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define SB_NAMES_128 SB_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SB_NAMES_160 SB_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define SB_NAMES_192 SB_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define SB_NAMES_224 SB_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define SB_NAMES_256 SB_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define SB_SUMS_32 SB_SIXTEEN(0)
#define SB_SUMS_64 SB_SUMS_32, SB_SIXTEEN(16)
#define SB_SUMS_96 SB_SUMS_64, SB_SIXTEEN(32)
#define SB_SUMS_128 SB_SUMS_96, SB_SIXTEEN(48)
#define SB_SUMS_160 SB_SUMS_128, SB_SIXTEEN(64)
#define SB_SUMS_192 SB_SUMS_160, SB_SIXTEEN(80)
#define SB_SUMS_224 SB_SUMS_192, SB_SIXTEEN(96)
#define SB_SUMS_256 SB_SUMS_224, SB_SIXTEEN(112)

SB_DEVICE u32 sb_in_sixteens(u32 bytes) { return bytes >> 4; }
template <int PanelBytes> SB_DEVICE u32 sb_describe(u32 offset) {
  // In a cluster, the high bits of an address name the workgroup.
  return sb_in_sixteens((SB_SHARED_BASE & 0x3ffff) + offset) + (sb_in_sixteens(PanelBytes) << 16);
}
// The high word says: eight rows take 1024 bytes, and are swizzled over 128.
SB_DEVICE u64 sb_descriptor(u32 description) { return 0x40000040ull << 32 | description; }

#define SB_WGMMA(n, type, operands, ...)                                                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" SB_NAMES_##n "}, " operands \
               : SB_SUMS_##n : "l"(sb_descriptor(b)), "n"(Adds), "n"(ByRows), __VA_ARGS__)
#define SB_GROUP_MATRIX(n, A, ...)                                                                         \
  template <int Adds, int ByRows, int IsF16, int LhsByRows>                                                \
  SB_DEVICE Vector<f32, n / 2> sb_group_matrix(A a, u32 b, const Vector<f32, n / 2>& accumulator) {        \
    Vector<f32, n / 2> sums;                                                                               \
    if constexpr (Adds)                                                                                    \
      sums = accumulator;                                                                                  \
    f32* d = sums.elements;                                                                                \
    if constexpr (IsF16)                                                                                   \
      SB_WGMMA(n, "f16", __VA_ARGS__);                                                                     \
    else                                                                                                   \
      SB_WGMMA(n, "bf16", __VA_ARGS__);                                                                    \
    return sums;                                                                                           \
  }
// The numbers are those of the operands that follow the accumulator.
#define SB_WIDTH(n, B, ADDS, BY_ROWS, A0, A1, A2, A3)                                                      \
  SB_GROUP_MATRIX(n, u32, "%" #A0 ", %" #B ", %" #ADDS ", 1, 1, %" #A1 ", %" #BY_ROWS ";", \
                  "l"(sb_descriptor(a)), "n"(LhsByRows))                                                   \
  SB_GROUP_MATRIX(n, Words4, "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", %" #ADDS ", 1, 1, %" #BY_ROWS ";", \
                  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
SB_WIDTH(32, 16, 17, 18, 19, 20, 21, 22)
SB_WIDTH(64, 32, 33, 34, 35, 36, 37, 38)
SB_WIDTH(96, 48, 49, 50, 51, 52, 53, 54)
SB_WIDTH(128, 64, 65, 66, 67, 68, 69, 70)
SB_WIDTH(160, 80, 81, 82, 83, 84, 85, 86)
SB_WIDTH(192, 96, 97, 98, 99, 100, 101, 102)
SB_WIDTH(224, 112, 113, 114, 115, 116, 117, 118)
SB_WIDTH(256, 128, 129, 130, 131, 132, 133, 134)

SB_DEVICE void sb_begin_product() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
SB_DEVICE void sb_end_product() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Running> SB_DEVICE void sb_await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Running) : "memory");
}

// ptxas moves a wait up past all arithmetic, but past no instruction that has an effect.
SB_DEVICE void sb_need(f32 a, f32 b) {
  asm volatile("{ .reg .pred p; setp.nan.f32 p, %0, %1; @p nanosleep.u32 0; }" ::"f"(a), "f"(b) : "memory");
}

SB_DEVICE void sb_pin(f32& x) { asm volatile("" : "+f"(x)); }
SB_DEVICE void sb_pin(u32& x) { asm volatile("" : "+r"(x)); }
template <typename T, int Count> SB_DEVICE Vector<T, Count> sb_settle(Vector<T, Count> value) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    sb_pin(value.elements[i]);
  return value;
}
