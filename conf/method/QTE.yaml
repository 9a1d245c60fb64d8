name: QTE
