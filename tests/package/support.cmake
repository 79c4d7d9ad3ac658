# What the scripts here share. Each runs as: cmake -D SETTINGS=... -P SCRIPT
include(${SETTINGS})

# run(COMMAND...) must succeed, and refused(COMMAND...) must fail. Both set `output`.
macro(execute)
  execute_process(COMMAND ${ARGV} RESULT_VARIABLE status
                  OUTPUT_VARIABLE output ERROR_VARIABLE output)
  set(output "${output}" PARENT_SCOPE)
endmacro()

function(run)
  execute(${ARGV})
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${ARGV} gave ${status}:\n${output}")
  endif()
endfunction()

function(refused)
  execute(${ARGV})
  if(status EQUAL 0)
    message(FATAL_ERROR "${ARGV} should have failed:\n${output}")
  endif()
endfunction()

# `output` must match, wherever its lines were broken.
function(expect pattern)
  string(REGEX REPLACE "[ \n]+" " " text "${output}")
  if(NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "Expected \"${pattern}\" in:\n${output}")
  endif()
endfunction()

# Sets `variable` to a program's path, or ends the test as a skip.
macro(need variable program)
  find_program(${variable} ${program} ${ARGN})
  if(NOT ${variable})
    message("Skipped: ${program} is not installed")
    return()
  endif()
endmacro()
