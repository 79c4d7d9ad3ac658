# Runs PROGRAM's CLASSIFIER on the EEG recordings in FOLDER, which are no part of the repository.
cmake_minimum_required(VERSION 3.21)

if(DEFINED ENV{GRADKERN_EEG_DIR})
  set(FOLDER $ENV{GRADKERN_EEG_DIR})
endif()
set(prefix ${FOLDER}/ssvep)
if(NOT EXISTS ${prefix}_covs.npy)
  message("Skipped: there is no ${prefix}_covs.npy. Set GRADKERN_EEG_DIR to its folder.")
  return()
endif()

function(classify)
  execute_process(
    COMMAND ${PROGRAM} ${CLASSIFIER} --covariances ${prefix}_covs.npy --labels ${prefix}_labels.npy
            --split ${prefix}_recording.npy --subjects ${prefix}_subject.npy ${ARGN}
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()

if(CLASSIFIER STREQUAL mdm)
  foreach(scale 1 1e-14 1e12)
    classify(--scale ${scale} --max-iterations 6 --expect ${prefix}_pyriemann_predictions.npy)
  endforeach()
else()
  classify(--steps 10)
endif()
