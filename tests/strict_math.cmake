# Checks that flags which give up IEEE arithmetic are refused, and that the advice given works.
# Run as: cmake -D CXX=g++ -D ROOT=include -P ...
cmake_minimum_required(VERSION 3.21)

function(expect outcome header)
  execute_process(
    COMMAND ${CXX} -std=c++20 -fsyntax-only -Wfatal-errors ${ARGN} -I ${ROOT}
            -include gradkern/${header} -x c++ /dev/null
    RESULT_VARIABLE status ERROR_VARIABLE said)
  set(found "failing for another reason")
  if(status EQUAL 0)
    set(found accepted)
  elseif(said MATCHES "gradkern needs IEEE arithmetic.*add -fno-fast-math")
    set(found refused)
  endif()
  if(NOT found STREQUAL outcome)
    message(SEND_ERROR "${header} with ${ARGN} is ${found}, but should be ${outcome}\n${said}")
  endif()
endfunction()

foreach(flags -ffast-math -Ofast -ffinite-math-only -funsafe-math-optimizations -freciprocal-math
              "-fassociative-math;-fno-signed-zeros;-fno-trapping-math"
              "-ffast-math;-fno-finite-math-only")
  expect(refused core/strict_math.hpp ${flags})
  expect(accepted core/strict_math.hpp ${flags} -fno-fast-math)
endforeach()
expect(accepted core/strict_math.hpp -O3 -fno-math-errno -fno-trapping-math -ffp-contract=fast)

foreach(family conv pool softmax spd)
  expect(refused ops/${family}/calls.hpp -ffast-math)
endforeach()
# Any file may hold tensors, and hand them to one that makes the calls.
expect(accepted core/tensor.hpp -ffast-math)
