samebits_library(device SOURCES backend.cpp driver.cpp gpu.cpp PUBLIC samebits_support)
samebits_library(emulated_device SOURCES emulated_device.cpp PUBLIC samebits_device samebits_emulator)
