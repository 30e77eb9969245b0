website:
  sidebar:
    contents:
      - index.ipynb
      - {section: Guides, contents: guides/*.ipynb}
      - {section: The method, contents: sae/*.ipynb}
      - {section: Concepts, contents: concepts/*.ipynb}
      - {section: The thesis, contents: thesis/*.ipynb}
      - {section: Feature shift, contents: shift/*.ipynb}
      - {section: Speed, contents: speed/*.ipynb}
      - section: Other source
        contents:
          - {section: Corpora, contents: corpora/*.ipynb}
          - {section: Activations, contents: activations/*.ipynb}
          - {section: The fast engine, contents: fast/*.ipynb}
          - {section: Looking words up, contents: lookup/*.ipynb}
          - {section: Runs and exchange, contents: exchange/*.ipynb}
          - {section: Analysis, contents: analysis/*.ipynb}
          - {section: Feature shift, contents: analysis/shift/*.ipynb}
          - {section: Benchmark, contents: bench/*.ipynb}
          - {section: Studies, contents: studies/*.ipynb}
          - {section: Command line, contents: cli/*.ipynb}
          - {section: Basics, contents: 0*.ipynb}
