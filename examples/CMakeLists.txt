# cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX && cmake --build out
cmake_minimum_required(VERSION 3.16)
project(TuttiExamples C CXX)
find_package(Tutti 0.1 REQUIRED)

add_executable(allreduce allreduce.c)
target_link_libraries(allreduce Tutti::tutti)

add_executable(overlap overlap.cc)
target_compile_features(overlap PRIVATE cxx_std_20)
target_link_libraries(overlap Tutti::tutti)

add_executable(raw_verbs raw_verbs.cc)
target_link_libraries(raw_verbs Tutti::verbs)

if(TARGET Tutti::static)
  add_executable(allreduce_static allreduce.c)
  target_link_libraries(allreduce_static Tutti::static)
endif()
