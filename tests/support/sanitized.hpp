// Defines GRADKERN_TEST_SANITIZED under a sanitizer that brings a heap of its own.
#pragma once

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define GRADKERN_TEST_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define GRADKERN_TEST_SANITIZED
#endif
#endif
