#include "tune/serve.hpp"

template bench::answer bench::serve<gk::bfloat16>(const request&);
