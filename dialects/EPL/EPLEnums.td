// The enumerations of the epl dialect.

#ifndef EPL_EPL_ENUMS
#define EPL_EPL_ENUMS

include "mlir/IR/EnumAttr.td"

class EPL_Enum<string name, string summary, list<string> cases, list<string> words = []>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
        I32EnumAttrCase<cases[i], i, !if(!empty(words), !tolower(cases[i]), words[i])>)> {
  let cppNamespace = "::epl";
}

def EPL_Form : EPL_Enum<"Form", "form of a model", ["Source", "Global", "Local"]>;
def EPL_Role : EPL_Enum<"Role", "role of a parameter", ["Weight", "Constant", "Optimizer"]>;
def EPL_InitKind : EPL_Enum<"InitKind", "initialiser", ["Constant", "Uniform", "Normal"]>;
def EPL_Algorithm : EPL_Enum<"Algorithm", "optimizer", ["SGD", "Adam", "AdamW", "RMSprop", "Custom"]>;
def EPL_Purpose : EPL_Enum<"Purpose", "purpose of a function",
  ["Train", "Evaluate", "Predict", "Check", "Calibrate"]>;
def EPL_Combiner : EPL_Enum<"Combiner", "reduction over devices", ["Sum", "Max", "Min"]>;
def EPL_Phase : EPL_Enum<"Phase", "phase of a step",
  ["Prologue", "Forward", "Backward", "Weights", "Update"]>;
def EPL_RunValue : EPL_Enum<"RunValue", "run-time value",
  ["Step", "LearningRate", "Rank", "ValidRows"], ["step", "learning_rate", "rank", "valid_rows"]>;

#endif // EPL_EPL_ENUMS
