# What scripts/build makes: all that is installed.
add_custom_target(product DEPENDS samebits-worker)
