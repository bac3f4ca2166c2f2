# The targets of ./build.sh bench besides the command. They are not built by default.

add_library(bench_loops OBJECT EXCLUDE_FROM_ALL timing.c ${PROJECT_SOURCE_DIR}/src/os/thread_pool.c)
set_target_properties(bench_loops PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(bench_loops PUBLIC shears_rt Threads::Threads)
target_link_options(bench_loops INTERFACE LINKER:--wrap=isa_detect_best)

# The timing loops, which engines.py loads.
add_library(bench_timing MODULE EXCLUDE_FROM_ALL)
target_link_libraries(bench_timing PRIVATE bench_loops)

add_executable(bench_plans EXCLUDE_FROM_ALL plans.c)
target_link_libraries(bench_plans PRIVATE bench_loops)

add_executable(bench_first_run EXCLUDE_FROM_ALL first_run.c)
target_link_libraries(bench_first_run PRIVATE shears_rt)

add_executable(bench_kernels EXCLUDE_FROM_ALL kernels.c)
target_link_libraries(bench_kernels PRIVATE shears_engine)

add_custom_target(bench DEPENDS shears bench_timing bench_plans bench_first_run bench_kernels)

add_executable(bench_time_slices time_slices.c)
target_link_libraries(bench_time_slices PRIVATE shears_engine)
