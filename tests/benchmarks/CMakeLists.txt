add_test(NAME benchmarks_batch_search COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest -q
                                              ${CMAKE_CURRENT_SOURCE_DIR}/test_batch_search.py)
set_tests_properties(benchmarks_batch_search PROPERTIES LABELS python)
