// The version. It is written only here: CMake reads these lines.
#pragma once

#define GRADKERN_VERSION_MAJOR 0
#define GRADKERN_VERSION_MINOR 1
#define GRADKERN_VERSION_PATCH 0

/// One number for `#if`: 1.2.3 is 10203.
#define GRADKERN_VERSION \
  (GRADKERN_VERSION_MAJOR * 10000 + GRADKERN_VERSION_MINOR * 100 + GRADKERN_VERSION_PATCH)

/// As in "1.2.3".
#define GRADKERN_VERSION_STRING                \
  GRADKERN_DETAIL_TEXT(GRADKERN_VERSION_MAJOR) \
  "." GRADKERN_DETAIL_TEXT(GRADKERN_VERSION_MINOR) "." GRADKERN_DETAIL_TEXT(GRADKERN_VERSION_PATCH)

// Two steps, so that the macro is expanded before it is quoted.
#define GRADKERN_DETAIL_TEXT(macro) GRADKERN_DETAIL_QUOTE(macro)
#define GRADKERN_DETAIL_QUOTE(tokens) #tokens
