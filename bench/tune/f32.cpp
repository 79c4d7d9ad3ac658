#include "tune/serve.hpp"

template bench::answer bench::serve<float>(const request&);
