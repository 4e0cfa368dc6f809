foreach(suite commands report advice released page training accounting peak_parts install system_libraries)
  add_test(NAME cli_${suite} COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest -q
                                     ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
  set_tests_properties(cli_${suite} PROPERTIES LABELS python
                                               ENVIRONMENT LIBCOMET_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
