#include "tune/serve.hpp"

template bench::answer bench::serve<double>(const request&);
