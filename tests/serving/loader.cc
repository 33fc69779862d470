// Loads and runs an export with the calls that TF Serving makes, in a process without Python.
//
//     loader VERSION_FOLDER LIBRARY_OF_KERNELS...
//
// `tests/serving_session.py` builds it and talks to it. Each field on standard input and output is a line with
// a number of bytes, and then those bytes. Once the export is loaded, it writes TensorFlow's version. Then it
// reads a number of threads, a number of calls and the calls, and answers them in order, until the input ends.

#include <dlfcn.h>

#include <atomic>
#include <iostream>
#include <map>
#include <thread>

#include "tensorflow/cc/saved_model/loader.h"

extern "C" const char* TF_Version();

using std::string;
using tensorflow::Tensor;
using Tensors = std::map<string, Tensor>;

struct Call {
  string signature;
  Tensors inputs;
  string error;
  Tensors outputs;
};

[[noreturn]] void Fail(const string& message) {
  std::cerr << message << std::endl;
  std::_Exit(1);
}

string Read() {
  string size;
  if (!std::getline(std::cin, size)) std::_Exit(0);
  string field(std::stoul(size), '\0');
  std::cin.read(field.data(), field.size());
  return field;
}

void Write(const string& field) { std::cout << field.size() << '\n' << field << std::flush; }

// Tensors travel as their number, and then a name and a `TensorProto` for each.
Tensors ReadTensors() {
  Tensors tensors;
  for (int left = std::stoi(Read()); left > 0; --left) {
    const string name = Read();
    tensorflow::TensorProto proto;
    if (!proto.ParseFromString(Read()) || !tensors[name].FromProto(proto)) Fail(name + " is no tensor.");
  }
  return tensors;
}

void WriteTensors(const Tensors& tensors) {
  Write(std::to_string(tensors.size()));
  for (const auto& [name, tensor] : tensors) {
    tensorflow::TensorProto proto;
    tensor.AsProtoField(&proto);
    Write(name);
    Write(proto.SerializeAsString());
  }
}

// Like the server, this demands every input, fetches every output, and does not check shapes.
string Run(const tensorflow::SignatureDef& signature, tensorflow::Session& session, Call& call) {
  std::vector<std::pair<string, Tensor>> feeds;
  for (const auto& input : signature.inputs()) {
    if (!call.inputs.count(input.first)) return "The input " + input.first + " is missing.";
    feeds.emplace_back(input.second.name(), call.inputs[input.first]);
  }
  if (feeds.size() != call.inputs.size()) return "There is an input that the signature does not have.";

  std::vector<string> names, fetches;
  for (const auto& output : signature.outputs()) {
    names.push_back(output.first);
    fetches.push_back(output.second.name());
  }
  std::vector<Tensor> results;
  const absl::Status status = session.Run(feeds, fetches, {}, &results);
  if (!status.ok()) return status.ToString();
  for (size_t index = 0; index < names.size(); ++index) call.outputs[names[index]] = results[index];
  return "";
}

string Answer(const tensorflow::SavedModelBundle& bundle, Call& call) {
  for (const auto& signature : bundle.GetSignatures()) {
    if (signature.first == call.signature) return Run(signature.second, *bundle.session, call);
  }
  return "There is no signature " + call.signature + ".";
}

int main(int count, char** arguments) {
  for (int index = 2; index < count; ++index) {
    if (!dlopen(arguments[index], RTLD_NOW)) Fail(dlerror());
  }
  tensorflow::SavedModelBundle bundle;
  const absl::Status status = tensorflow::LoadSavedModel({}, {}, arguments[1], {"serve"}, &bundle);
  if (!status.ok()) Fail(status.ToString());
  Write(TF_Version());

  while (true) {
    std::vector<std::thread> threads(std::stoi(Read()));
    std::vector<Call> calls(std::stoi(Read()));
    for (Call& call : calls) {
      call.signature = Read();
      call.inputs = ReadTensors();
    }
    std::atomic<size_t> next = 0;
    for (std::thread& thread : threads) {
      thread = std::thread([&] {
        for (size_t index; (index = next++) < calls.size();) calls[index].error = Answer(bundle, calls[index]);
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (const Call& call : calls) {
      Write(call.error);
      WriteTensors(call.outputs);
    }
  }
}
