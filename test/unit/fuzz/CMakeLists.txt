# The readers once more, under the sanitizers. test/python/jobs/test_formats.py runs it.
set(readers
  Data/Compressed.cpp
  Data/Dataset.cpp
  Data/DecimalMarks.cpp
  Data/DecodedSource.cpp
  Data/Formats.cpp
  Data/JsonLinesSource.cpp
  Data/NumpyArchive.cpp
  Data/NumpyHeader.cpp
  Data/NumpySource.cpp
  Data/RecordIndex.cpp
  Data/RowSource.cpp
  Safetensors/SafetensorsReader.cpp
  Data/SafetensorsSource.cpp
  Data/TextHeader.cpp
  Data/TextSource.cpp
  Data/TextSyntax.cpp
  Data/TfRecordSource.cpp
  Support/ElementType.cpp
  Support/Messages.cpp)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/lib/Runtime/)
add_executable(epl-fuzz-readers FuzzReaders.cpp ${readers})
set_target_properties(epl-fuzz-readers PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(FuzzReaders.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(epl-fuzz-readers PRIVATE -O0 -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(epl-fuzz-readers PRIVATE ${sanitizers})
target_include_directories(epl-fuzz-readers SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/lib/Runtime/Proto)
# The archive gives only what the readers above lack.
target_link_libraries(epl-fuzz-readers PRIVATE epl_runtime)
