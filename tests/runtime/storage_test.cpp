#include "driver/cache.h"
#include "driver/cache_key.h"
#include "runtime/launch/bundle.h"
#include "support/files.h"
#include "tests/expect_error.h"
#include "tests/runtime/handmade.h"

#include <atomic>
#include <set>
#include <sys/resource.h>
#include <thread>
#include <unistd.h>

namespace samebits {
namespace {

namespace fs = std::filesystem;

std::string replaced(std::string_view original, std::string_view from, std::string_view to) {
  std::string text(original);
  return text.replace(text.find(from), from.size(), to);
}

class Storage : public testing::Test {
protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), fs::directory_iterator()}; }
  static std::string read(const fs::path& path) { return readFile(path, 1 << 20); }

  /// With an object of each size.
  Bundle variant(std::initializer_list<int> sizes) const {
    auto compiled = std::make_shared<CompiledProgram>(*bundle.compiled);
    compiled->objects.clear();
    for (const int size : sizes)
      compiled->objects.emplace_back(size, 'x');
    return {bundle.graphText, compiled};
  }

  fs::path folder = fs::temp_directory_path() / fmt::format("samebits-storage-{}", getpid());
  Bundle bundle{std::string(doublingText), std::make_shared<CompiledProgram>(doublingProgram())};
};

TEST_F(Storage, ABundleComesBackAsItWent) {
  writeBundle(folder, bundle);
  const Bundle loaded = readBundle(folder);
  EXPECT_EQ(loaded.graphText, bundle.graphText);
  EXPECT_TRUE(loaded.compiled->objects == bundle.compiled->objects);
  EXPECT_EQ(loaded.compiled->program.backward.requirements.at(0).message, "N is too large");
  EXPECT_EQ(printManifest(loaded), printManifest(bundle));
}

TEST_F(Storage, DamageToABundleIsNamed) {
  writeBundle(folder, bundle);
  const std::string manifest = read(folder / "manifest.json");
  const std::vector<std::pair<std::string, std::string>> cases{
      {manifest.substr(0, 100), "damaged"},
      {replaced(manifest, "\"version\": 2\n", "\"version\": 3\n"), "has version 3"},
      {replaced(manifest, "\"threads\":1", "\"threads\":2"), "checksum"},
      {std::string(100000, '[') + std::string(100000, ']'), "damaged"},
      {"{}", "not the manifest"}};
  for (const auto& [text, message] : cases) {
    writeFileWhole(folder / "manifest.json", text);
    EXPECT_TRUE(failsWith(ErrorKind::BadInput, message, [&] { readBundle(folder); }));
  }
  writeFileWhole(folder / "manifest.json", manifest);
  const std::string object = objectFileName(*bundle.compiled, 0);
  writeFileWhole(folder / object, replaced(bundle.compiled->objects[0], "twice", "twine"));
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, object, [&] { readBundle(folder); }));
}

TEST_F(Storage, RewritingABundleRemovesOnlyItsOwnFiles) {
  writeFileWhole(folder / "kernels-of-mine.co", "mine");
  writeBundle(folder, bundle);
  CompiledProgram other = *bundle.compiled;
  other.objects[0] += "more";
  writeBundle(folder, {bundle.graphText, std::make_shared<CompiledProgram>(other)});
  EXPECT_EQ(files().size(), 3U);
  EXPECT_EQ(read(folder / "kernels-of-mine.co"), "mine");
  writeFileWhole(folder / "manifest.json", "somebody else's");
  EXPECT_TRUE(failsWith(ErrorKind::BadInput, "left alone", [&] { writeBundle(folder, bundle); }));
}

TEST_F(Storage, ADamagedOrMisplacedEntryIsAMiss) {
  const DiskCache cache(folder, 1 << 20);
  EXPECT_FALSE(cache.find("key"));
  cache.store("other key", bundle.compiled);
  const std::string misplaced = read(files().at(0));
  fs::remove(files().at(0));
  cache.store("key", bundle.compiled);
  EXPECT_TRUE(cache.find("key")->objects == bundle.compiled->objects);
  const fs::path path = files().at(0);
  const std::string entry = read(path);
  for (const std::string& damaged :
       {std::string(), entry.substr(0, 5), entry.substr(0, entry.size() - 1), misplaced,
        replaced(entry, "\177ELF", "\177ELG"), replaced(entry, "by hand", "by band")}) {
    writeFileWhole(path, damaged);
    EXPECT_FALSE(cache.find("key"));
  }
}

TEST_F(Storage, ABundleIsWholeUnderWritersAndReaders) {
  writeBundle(folder, bundle);
  std::atomic<int> writing = 3;
  {
    std::vector<std::jthread> writers(writing);
    for (int writer = 0; writer < std::ssize(writers); ++writer) {
      writers[writer] = std::jthread([&, writer] {
        // Contents recur, so that one writer's old objects are another's new ones.
        for (int round = 0; round < 30; ++round)
          EXPECT_NO_THROW(writeBundle(folder, variant({(writer + round) % 2, round % 3})));
        --writing;
      });
    }
    while (writing > 0)
      EXPECT_NO_THROW(readBundle(folder));
  }
  EXPECT_EQ(readBundle(folder).compiled->objects.size(), 2U);
  EXPECT_EQ(files().size(), 3U);
}

TEST_F(Storage, AFailedWriteLeavesNothingAndTheProcessLives) {
  const DiskCache cache(folder, 1 << 20);
  cache.store("key", bundle.compiled);
  writeBundle(folder, bundle);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit low{1000, limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &low);
  const auto fails = [](const auto& write) { return failsWith(ErrorKind::Unavailable, "ulimit -f", write); };
  // The first object fits, and the second does not.
  const std::array failures{fails([&] { cache.store("key", bundle.compiled); }),
                            fails([&] { writeBundle(folder, variant({1, 2000})); }),
                            fails([&] { writeBundle(folder / "new/deeper", variant({1, 2000})); })};
  setrlimit(RLIMIT_FSIZE, &limit);
  for (const testing::AssertionResult& failure : failures)
    EXPECT_TRUE(failure);
  EXPECT_EQ(files().size(), 3U);
  EXPECT_TRUE(cache.find("key")->objects == readBundle(folder).compiled->objects);
}

TEST_F(Storage, WhatIsReplacedKeepsItsMode) {
  writeBundle(folder, bundle);
  for (const auto mode : {fs::perms{0600}, fs::perms{0666}}) {
    fs::permissions(folder / "manifest.json", mode);
    writeBundle(folder, variant({static_cast<int>(mode)}));
    for (const fs::path& file : files())
      EXPECT_EQ(fs::status(file).permissions(), mode) << file;
  }
}

TEST_F(Storage, AStrangersEntryInAnOpenFolderIsAMiss) {
  const DiskCache cache(folder, 1 << 20);
  cache.store("key", bundle.compiled);
  if (chown(files().at(0).c_str(), geteuid() + 1, -1) != 0)
    GTEST_SKIP() << "only root can give a file away";
  EXPECT_TRUE(cache.find("key"));
  fs::permissions(folder, fs::perms::all);
  EXPECT_FALSE(cache.find("key"));
}

TEST_F(Storage, TheCapRemovesWhatWasUsedLongestAgo) {
  DiskCache(folder, 1 << 20).store("first", bundle.compiled);
  const DiskCache cache(folder, static_cast<int64_t>(fs::file_size(files().at(0))) * 2);
  cache.store("second", bundle.compiled);
  writeFileWhole(folder / "notes.txt", std::string(100000, 'x'));
  writeFileWhole(folder / ".samebits-1-2.tmp", "left by a process that was killed");
  for (const fs::path& file : files())
    fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::hours(2));
  EXPECT_TRUE(cache.find("first"));
  cache.store("third", bundle.compiled);
  EXPECT_TRUE(cache.find("first") && cache.find("third") && !cache.find("second"));
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
  EXPECT_EQ(files().size(), 3U);
}

TEST_F(Storage, TheKeyFollowsWhatAffectsTheCode) {
  const Toolchain toolchain{.name = "clang", .path = folder / "clang"};
  writeFileWhole(toolchain.path, "one version");
  const auto keyOf = [&](std::string_view text, const LowerOptions& options = {}) {
    return cacheKey(parseGraph(text, "another name"), options, {toolchain});
  };
  const std::string key = cacheKey(doublingGraph(), {}, {toolchain});
  EXPECT_EQ(keyOf("\n" + replaced(doublingText, "\"M\": 3", "\"M\": 300")), key);
  std::set keys{key,
                keyOf(replaced(doublingText, "2 *", "2.5 *")),
                keyOf(replaced(doublingText, "f32", "bf16")),
                keyOf(replaced(doublingText, "true", "false")),
                keyOf(doublingText, {.target = "gfx950"}),
                keyOf(doublingText, {.deterministic = false}),
                keyOf(doublingText, {.backward = true})};
  writeFileWhole(toolchain.path, "another version");
  keys.insert(keyOf(doublingText));
  EXPECT_EQ(keys.size(), 8U);
}

} // namespace
} // namespace samebits
