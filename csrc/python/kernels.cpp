#include "kernels/kernels.h"

#include <pthread.h>

#include "kernels/machine.h"
#include "python/bindings.h"
#include "python/dlpack.h"

namespace py = pybind11;

namespace folded {
namespace {

template <class Kernel>
auto without_gil(Kernel&& kernel) {
  py::gil_scoped_release release;
  return kernel();
}

// Calls `kernel(data, pooling)`. `plan` is (ranges, source geometry, target geometry).
template <class Kernel>
auto over_ranges(const View& view, const py::tuple& plan, int threads, Kernel&& kernel) {
  const py::object ranges = plan[0];
  const Placement source = placement_of(plan[1]), target = placement_of(plan[2]);
  const Pooling pooling{ranges.cast<const Ranges&>(), source, target, threads};
  return without_gil([&] { return kernel(view, pooling); });
}

// Calls `kernel(splicing)`. `plan` is (picks, source geometries, target geometry).
template <class Kernel>
auto over_picks(const py::tuple& plan, int threads, Kernel&& kernel) {
  const py::object picks = plan[0];
  const std::vector<Placement> sources = placements_of(plan[1]);
  const Placement target = placement_of(plan[2]);
  const Splicing splicing{picks.cast<const Picks&>(), sources, target, threads};
  return without_gil([&] { return kernel(splicing); });
}

std::vector<View> views_of(const py::tuple& capsules, View (*open)(py::handle)) {
  std::vector<View> views;
  for (py::handle capsule : capsules) views.push_back(open(capsule));
  return views;
}

py::list to_capsules(std::vector<Tensor> tensors) {
  py::list capsules;
  for (Tensor& tensor : tensors) capsules.append(to_capsule(std::move(tensor)));
  return capsules;
}

// `operands` starts with the query, the key and the value. `plan` has the other members.
Attention attention_of(const py::tuple& operands, const py::tuple& plan, int threads) {
  const py::object queries = plan[0], keys = plan[1];
  return {strided_view_of(operands[0]),  strided_view_of(operands[1]), strided_view_of(operands[2]),
          queries.cast<const Ranges&>(), keys.cast<const Ranges&>(),   plan[2].cast<Index>(),
          plan[3].cast<Index>(),         plan[4].cast<bool>(),         plan[5].cast<double>(),
          plan[6].cast<double>(),        plan[7].cast<uint64_t>(),     threads};
}

template <auto kernel, auto open>
py::object apply_linear(py::handle data, const py::tuple& plan, Linear map, py::handle operand,
                        int threads) {
  const auto coefficients = operand.is_none() ? std::optional<View>() : view_of(operand);
  return to_capsule(
      over_ranges(open(data), plan, threads, [&](const View& view, const Pooling& pooling) {
        return kernel(view, pooling, map, coefficients ? &*coefficients : nullptr);
      }));
}

// Takes torch's name for the widest instructions to use, and returns those that will be used.
std::string limit_vectors([[maybe_unused]] const std::string& widest) {
  Machine::vectors = Vectors::Baseline;
#ifdef __x86_64__
  if (widest.rfind("AVX", 0) == 0 && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("fma")) {
    const bool wide = widest != "AVX2" && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    Machine::vectors = wide ? Vectors::Avx512 : Vectors::Avx2;
    return wide ? "AVX512" : "AVX2";
  }
#endif
  return "DEFAULT";
}

}  // namespace

void bind_kernels(py::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { Machine::forked = true; });
  module.def("limit_vectors", &limit_vectors);

  module.def("borrow", [](py::handle tensor, py::handle geometry) {
    return borrow(tensor, [geometry](const View& view) {
      return !geometry.is_none() &&
             RowReader::can_follow(view, placement_of(geometry).shape().size());
    });
  });

  module.def("move_rows", [](py::handle data, py::handle source, py::handle target,
                             std::string_view pad, int threads) {
    const Placement to = placement_of(target);
    const Placement from = source.is_none() ? Placement(to.leaves()) : placement_of(source);
    const View view = strided_view_of(data);
    return to_capsule(without_gil([&] { return move_rows(view, from, to, pad, threads); }));
  });

  module.def("splice", [](py::tuple data, py::tuple plan, std::string_view pad, int threads) {
    const std::vector<View> views = views_of(data, strided_view_of);
    return to_capsule(
        over_picks(plan, threads, [&](const Splicing& on) { return splice(views, on, pad); }));
  });
  module.def("unsplice", [](py::handle grad, py::tuple plan, int threads) {
    const View view = view_of(grad);
    return to_capsules(
        over_picks(plan, threads, [&](const Splicing& on) { return unsplice(view, on); }));
  });
  module.def("attention", [](py::tuple operands, py::tuple plan, int threads) {
    const Attention on = attention_of(operands, plan, threads);
    return to_capsules(without_gil([&] { return attention(on); }));
  });
  module.def("attention_backward", [](py::tuple operands, py::tuple plan, int threads) {
    const Attention on = attention_of(operands, plan, threads);
    const View result = strided_view_of(operands[3]), logs = strided_view_of(operands[4]),
               grad = strided_view_of(operands[5]);
    return to_capsules(without_gil([&] { return attention_backward(on, result, logs, grad); }));
  });
  module.def("sorting_order",
             [](py::handle leaves, const Ranges& ranges, bool descending, int threads) {
               const View view = view_of(leaves);
               auto [order, places] =
                   without_gil([&] { return sorting_order(view, ranges, descending, threads); });
               return py::make_tuple(to_capsule(std::move(order)), to_capsule(std::move(places)));
             });

  py::enum_<Linear>(module, "Linear")
      .value("SUM", Linear::Sum)
      .value("MEAN", Linear::Mean)
      .value("WEIGHTED", Linear::Weighted)
      .value("CHOSEN", Linear::Chosen);
  module.def("reduce", &apply_linear<reduce, strided_view_of>);
  module.def("spread", &apply_linear<spread, view_of>);

  module.def("per_row", [](const std::string& name, py::tuple operands, py::tuple plan,
                           double option, int threads) {
    const std::vector<View> inputs = views_of(operands, view_of);
    return to_capsule(over_ranges(inputs.at(0), plan, threads, [&](const View&, const Pooling& on) {
      return per_row(name, inputs, on, option);
    }));
  });

  module.def("member_dots", [](py::handle data, py::handle rows, py::tuple plan, int threads) {
    const View other = view_of(rows);
    return to_capsule(over_ranges(
        view_of(data), plan, threads,
        [&](const View& view, const Pooling& on) { return member_dots(view, other, on); }));
  });

  module.def("extreme",
             [](py::handle data, py::tuple plan, bool largest, bool with_places, int threads) {
               auto [values, places] = over_ranges(strided_view_of(data), plan, threads,
                                                   [&](const View& view, const Pooling& on) {
                                                     return extreme(view, on, largest, with_places);
                                                   });
               return py::make_tuple(to_capsule(std::move(values)),
                                     places ? to_capsule(std::move(*places)) : py::none());
             });
}

}  // namespace folded
