// samebits-worker supervise PARENT FOLDER PROGRAM ARGUMENT...
//
// Every toolchain runs under a supervisor, because a host that is killed cannot clean up, and one that
// ignores SIGCHLD or reaps all its children cannot learn how a child ended.
#pragma once

namespace samebits::inline codegen {

/// A socket to the parent. Its end stops the program. The supervisor sends the wait status there, as an int.
inline constexpr int controlDescriptor = 3;

/// Runs the program until it ends, the parent dies, or a signal or the socket says stop. Then kills whatever
/// it started, and removes the folder unless that is "". `arguments` starts at PARENT.
int supervise(char** arguments);

} // namespace samebits::inline codegen
